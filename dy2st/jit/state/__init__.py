"""The Python heap as staging sees it: what is read, what is written, and what may be an alias."""
