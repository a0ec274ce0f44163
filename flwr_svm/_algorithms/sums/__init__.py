"""Fitting models from sums: sites send a loss and its gradient, added over their rows.

The sums are equations in the rows, so they carry light noise. That is no guarantee.
"""
