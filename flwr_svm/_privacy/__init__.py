"""Noise, and what a site lets out."""
