"""From a source to batches, in worker processes."""
