"""Artificial text images, with the truth for every stage."""
