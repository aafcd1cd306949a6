"""Many small box problems solved together, so that they share the cost of each NumPy call."""
