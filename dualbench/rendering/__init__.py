"""Numbers, tables, HTML and plots, independent of any result type."""
