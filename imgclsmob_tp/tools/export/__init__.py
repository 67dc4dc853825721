"""`export`: converting a model, checking the result, and only then keeping it."""
