"""Training on tensorpack. Only this package imports it, and corrects its faults."""
