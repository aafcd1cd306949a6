"""Expressions, problem statements and derivation steps as Unicode text, Markdown, LaTeX or `.qp` source."""
