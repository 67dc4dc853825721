"""Our own exports as models to score: their description, and their runtimes."""
