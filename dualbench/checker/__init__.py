"""Checking a hand-derived dual or claim, by a symbolic proof or a numeric counterexample."""
