"""Saving and opening a run."""

from thetalab.runs.run import Run, load

__all__ = ["Run", "load"]
