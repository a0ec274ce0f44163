"""Kernels, models and the solver: mathematics on arrays."""
