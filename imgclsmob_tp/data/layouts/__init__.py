"""Data sets of every kind, as sequences of samples."""
