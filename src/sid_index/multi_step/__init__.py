"""Search under a costly distance."""
