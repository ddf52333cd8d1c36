"""Paddle's questions about its build, and its switches that change no result."""

full_version = "3.3.1"
