"""Cross-validated searches, each a method that runs before the training one."""
