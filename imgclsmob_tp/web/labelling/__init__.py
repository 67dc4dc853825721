"""The page of `label`, and its routes."""
