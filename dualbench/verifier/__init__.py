"""Checking a candidate point against the KKT conditions, and explaining a failure."""
