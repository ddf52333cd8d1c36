"""All that converted code needs in order to run as plain Python.

It stands apart from `dy2st` because importing that imports NumPy, and through it much of the
standard library: a converted module could then never take the place of one of those.
"""
