"""The base class of noisy sums over the people that a site keeps out of training."""

from abc import ABC
from dataclasses import dataclass

from .query import NoisySumQuery


@dataclass(frozen=True)
class NoisyHoldoutQuery(NoisySumQuery, ABC):
    """Noisy sums over the held-out people, which a site gives once in a run.

    No other query of the run sees those people, so a site pays the larger of this cost
    and the training's, and not their sum.
    """
