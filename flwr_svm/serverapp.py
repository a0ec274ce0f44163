"""The strategy for Flower's Message API."""

from ._flower.message_strategy import FedSVM

__all__ = ["FedSVM"]
