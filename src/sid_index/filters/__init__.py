"""Searching among the rows that pass a filter."""
