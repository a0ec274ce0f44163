"""Showing text that another party wrote."""


def printable(text: str) -> str:
    """Escape line breaks and control characters, so that text cannot forge a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
