"""Predicting ratings, and recommending from them."""

from thetalab.tasks.ratings.task import Ratings

__all__ = ["Ratings"]
