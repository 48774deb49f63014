"""Asking the two models, predictably."""
