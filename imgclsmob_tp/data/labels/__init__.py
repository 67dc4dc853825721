"""From the labels that a data set spells out to a model's classes."""
