"""Symbolic dualization: from a `Program` to its dual `Program`."""
