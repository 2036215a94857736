"""Building and mending the graph."""
