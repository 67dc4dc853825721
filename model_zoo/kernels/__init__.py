"""Which op computes a layer fastest, by shape and device."""
