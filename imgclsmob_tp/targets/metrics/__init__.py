"""Figures that add up over batches, towers and hosts. Nothing here needs TensorFlow."""
