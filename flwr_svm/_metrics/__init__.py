"""Scores, curves and intervals from totals over rows.

The scores are those of `sklearn.metrics`, but are computed here. Its functions, given
counts as `sample_weight`, take at least 50 times as long on such small tables, and a
search scores many in each round. Nor do they give the variances that intervals need.
"""
