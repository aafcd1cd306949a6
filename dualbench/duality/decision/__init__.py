"""The decision function that a problem fits to the rows of a matrix, inferred from its constraints."""
