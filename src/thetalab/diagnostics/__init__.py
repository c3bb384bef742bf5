"""Deciding what to try next: curves, a verdict, remedies, error analysis and model selection.

Nothing here sees the test rows.
"""
