"""What the server and the sites share: queries, requests, and the verbs of a program."""
