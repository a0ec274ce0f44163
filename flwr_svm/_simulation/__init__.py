"""Sites in one process: the split of rows between them, and their transport."""
