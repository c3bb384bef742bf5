"""Reducing an image to a few colours."""
