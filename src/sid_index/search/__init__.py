"""Codes, the graph walk, the scan and multi-step search. Arrays in, arrays out."""
