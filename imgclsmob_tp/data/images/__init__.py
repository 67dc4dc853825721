"""Decoding and augmenting one image."""
