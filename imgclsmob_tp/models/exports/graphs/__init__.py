"""What the formats build their graphs from. A format imports these only when it needs them: they are slow to load."""
