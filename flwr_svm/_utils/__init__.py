"""Small helpers that know nothing of SVMs or sites."""
