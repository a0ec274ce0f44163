"""A site: its data, and the gate through which anything leaves it."""
