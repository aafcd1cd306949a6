"""The normal form of indexed polynomials, and its calculus."""
