"""Answers for images without labels."""
