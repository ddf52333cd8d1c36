"""The conversion passes, one construct a file. `dy2st.convert.pipeline` gives their order."""
