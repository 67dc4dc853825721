"""Working out a run's plan from its settings, its data and its checkpoint."""
