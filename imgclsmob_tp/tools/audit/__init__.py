"""`audit`: wrong labels, near-duplicates and outliers."""
