"""Numeric quadratic programs: backends, refinement and certificates."""
