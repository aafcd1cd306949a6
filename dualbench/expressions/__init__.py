"""Syntax trees, index arithmetic, declarations, and the tables of atoms, cones and kernels."""
