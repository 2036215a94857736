"""One index over many Ray actors: regions, routing, calibration and recovery."""
