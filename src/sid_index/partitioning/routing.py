"""The name under which pickles of format version 1 hold their routes, which are now fitted anew."""


class Router:
    """Unpickling fills it, and `PartitionedIndex` drops it."""
