"""Models for other runtimes, each checked in its own before it is kept."""
