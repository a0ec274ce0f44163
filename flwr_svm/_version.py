"""The release, which the server and all sites of a run must share."""

__version__ = "0.2.0"
