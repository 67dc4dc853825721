"""A run: its request, its plan and its start, the trackers that follow it, and the engine that trains it."""
