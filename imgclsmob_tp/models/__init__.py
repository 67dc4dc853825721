"""The model that a command names, and running it."""
