"""`auto`: the best model for some images within a time."""
