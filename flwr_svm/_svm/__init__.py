"""Kernels, the solver and scores: mathematics on arrays."""
