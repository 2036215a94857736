"""The adapter for hnswlib's Index and BFIndex."""
