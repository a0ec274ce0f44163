"""The account of a run, as data, JSON and HTML."""
