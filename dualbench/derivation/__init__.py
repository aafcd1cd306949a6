"""The printed dual and the steps that lead to it."""
