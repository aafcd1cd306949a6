"""The printed steps of a derivation."""
