"""The dualbench command."""
