"""Columns of values by row, and the `where=` language that tests them."""
