"""Limits on problem text, which the parser checks before it does further work."""

MAX_CHARACTERS = 64_000_000
# Names, numbers and operators outside the data section.
MAX_TOKENS = 500_000
MAX_NESTING = 50
MAX_LITERAL_LENGTH = 1000
# The 400 of 1e-400.
MAX_DECIMAL_EXPONENT = 400
MAX_POWER = 100
# Integers in shapes, ranges and subscripts, and the entries of an array of literal shape.
MAX_SIZE = 100_000_000
MAX_AXES = 8
