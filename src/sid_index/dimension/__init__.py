"""Neighbourhoods, spanners, estimators, smoothing and propagation."""
