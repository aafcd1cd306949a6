"""Quadratic programs solved and proved in rational arithmetic."""
