"""Symbolic proofs that a candidate dual equals the reference dual, or that a claim follows from KKT."""
