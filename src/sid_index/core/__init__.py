"""The graph engine: its state, and how that is fitted, changed and searched."""
