"""Conversion of the normal form back to expressions, in the index style of the primal."""
