"""Commands that are made of the other packages' parts."""
