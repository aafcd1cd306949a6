"""Reading and writing .qp text."""
