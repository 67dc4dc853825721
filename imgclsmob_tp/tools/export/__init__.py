"""`export`: converting a model, checking the result, and only then keeping it."""

LEAST_AGREEMENT = 0.9  # of each output of a quantised export, unless --min-agreement sets another bound
