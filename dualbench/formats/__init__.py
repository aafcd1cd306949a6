"""Readers and writers of tables, array files and solver files."""
