"""The commands that read a whole data set and need no network: `check` and `pack`."""
