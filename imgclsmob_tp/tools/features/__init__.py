"""A frozen network's features, their cache, and linear heads on them."""
