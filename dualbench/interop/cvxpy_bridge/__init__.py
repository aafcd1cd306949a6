"""Conversion of problems from and to CVXPY. Importing any module here loads CVXPY."""
