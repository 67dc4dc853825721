"""From the towers' gradients to the next weights."""
