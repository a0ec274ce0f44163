"""What the server and the sites share: queries, requests, and a program's verbs."""
