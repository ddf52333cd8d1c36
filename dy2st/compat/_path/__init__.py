"""On the search path of a child process, this folder gives it the parent's `paddle`."""
