"""Stands in for nvmath-python."""
