"""Fitting models from sums: sites send a loss and its gradient, added over their rows.

That is data minimisation, with no guarantee: the sums are equations in the rows.
"""
