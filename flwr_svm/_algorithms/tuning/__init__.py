"""Cross-validated searches, each a program that runs before the training."""
