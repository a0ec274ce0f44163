"""Where each site stands: what the listener's thread tells the hub's, and back."""

from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric import ec

from .status import Stage


@dataclass
class Turn:
    """One request on its way. The hub makes it, and then only the listener writes.

    A SuperNode polls, fetches a request, pushes the reply, and only then polls again.

    Attributes
    ----------
    request_id : str
        Flower's id of the message.
    is_delivered : bool
        Whether a poll has been answered with it.
    is_lost : bool
        Whether the site has polled again without a whole reply.
    missing : set of str or None
        The objects of the reply that are still to come; None before the reply.
    n_bytes : int
        The size of what has come.
    """

    request_id: str
    is_delivered: bool = False
    is_lost: bool = False
    missing: set[str] | None = None
    n_bytes: int = 0

    @property
    def is_answered(self) -> bool:
        """Whether the SuperLink has the whole reply."""
        return self.missing is not None and not self.missing


@dataclass
class Seat:
    """One site of the roster.

    Attributes
    ----------
    key : EllipticCurvePublicKey
        Its SuperNode's.
    node_id : int
    n_joins : int
        How often a SuperNode with that key has connected.
    n_polls : int
        The number of its latest poll. Only that one is held.
    n_calls : int
        Its calls that are under way.
    turn : Turn or None
        Its latest request.
    stage_told : Stage or None
        What it has last heard of the study.
    """

    key: ec.EllipticCurvePublicKey
    node_id: int
    n_joins: int = 0
    n_polls: int = 0
    n_calls: int = 0
    turn: Turn | None = None
    stage_told: Stage | None = None
