"""State files: `save` and `load`, and the formats that they write and read."""
