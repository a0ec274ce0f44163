"""Sites in one process: dealing rows out to them, and carrying their messages."""
