"""Commands and file input."""
