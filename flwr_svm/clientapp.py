"""The site's handlers for Flower's Message API."""

from ._flower.handlers import register_handlers

__all__ = ["register_handlers"]
