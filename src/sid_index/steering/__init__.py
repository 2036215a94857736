"""The host engine: it keeps the host's structure and kernels, and decides how far they search."""
