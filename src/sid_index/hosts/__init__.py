"""Two-way translations between host indexes and plain arrays."""
