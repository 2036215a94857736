"""The nearest neighbours of many rows at once."""
