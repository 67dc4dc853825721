"""`probe`: a model from a linear head on frozen features."""
