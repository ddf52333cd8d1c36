"""The layers, one family a file. `dy2st.nn` exports them."""
