"""From per-point intrinsic dimension to indexability partitions."""
