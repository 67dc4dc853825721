"""`calibrate`: honest probabilities, thresholds, and a gate for unknown images."""
