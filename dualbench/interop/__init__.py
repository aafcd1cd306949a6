"""Problems from and to sympy and CVXPY."""
