"""Plots of a solution. Importing a module of this package loads matplotlib."""
