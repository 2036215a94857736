"""The objects that users hold: two host dialects over one core."""
