"""Branches and loops as ops with blocks, with Python values merged and carried through them."""
