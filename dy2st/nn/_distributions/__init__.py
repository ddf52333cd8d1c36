"""What `dy2st.distribution` exports.

It lies under `nn`, whose code is converted and whose objects are guarded like a user's. So a
distribution may be an argument or a result of a compiled function, or be made in a branch.
"""
