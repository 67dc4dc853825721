"""`sweep`: many runs of one command, over a grid or a search."""
