"""Breast cancer diagnosis, learnt from sites with skewed classes."""
