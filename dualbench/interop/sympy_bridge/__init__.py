"""Problems from sympy, and expressions to sympy."""
