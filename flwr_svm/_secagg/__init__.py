"""Secure aggregation: identity keys, pairwise masks and fixed point."""
