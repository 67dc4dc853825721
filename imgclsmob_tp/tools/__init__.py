"""The commands that are made of the other packages' parts, and the features that they share."""
