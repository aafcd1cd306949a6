"""Lowering of a program and its data to matrices, and of a solution vector back to named arrays."""
