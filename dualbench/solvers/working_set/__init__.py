"""A working-set solver for quadratic programs with a Gram matrix, box bounds and a few equalities."""
