"""`Problem`, `Program`, and the reductions from one to the other."""
