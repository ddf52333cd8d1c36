"""Stands in for the namespace of CUDA Python."""
