"""Whether this machine will train well: its facts, checks of its numbers, its speed, and the flags to use."""
