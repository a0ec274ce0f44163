"""Scores, curves and intervals from totals over rows."""
