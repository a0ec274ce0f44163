"""The server: one driver that runs a program over a changing set of nodes."""
