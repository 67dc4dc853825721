"""Copying a run's settings, curves and model to MLflow or Weights & Biases."""
