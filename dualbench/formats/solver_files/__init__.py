"""MPS, QPS and LP files."""
