"""Running a trained model over images."""
