"""A request on the wire: a header about the run, and one query."""

from dataclasses import dataclass
from typing import Annotated, Any

from .._preprocessing.preprocessor import Preprocessor
from .._protocol.codec import INLINE, ArrayOf, Floats, Naturals, decode, encode
from .._protocol.message import MalformedError, Message, compose, take_text
from .._secagg.keys import KeyList
from .._svm.params import CLASSIFICATION
from .._utils.typing import Array
from .query import Query, query_class

SET_UP, TUNING, TRAINING = "set-up", "tuning", "training"
CALIBRATION, VALIDATION, SCORES = "calibration", "validation", "scores"


@dataclass(frozen=True)
class Header:
    """All that a site needs besides the query, since it may have been started anew.

    It is the server's word. A site lets nothing in it loosen its policy.
    """

    method: str
    purpose: str  # the phase of the run, for the site's log
    task: str = CLASSIFICATION
    study: str = "{}"  # as JSON, for a site that has no study file
    preprocessor: Annotated[Preprocessor | None, INLINE] = None
    masks: KeyList | None = None  # the sites whose masks are to cancel
    # Under masks: the classes that have too few rows over all sites.
    rare_classes: Annotated[Array, ArrayOf(None)] | None = None
    holds_out: bool = False  # whether a fifth of the people is kept out of training

    # For noisy sums: the run's id, each sum's mu squared, and whether no more follow.
    run: str = ""
    costs: Annotated[Array, Floats(None)] | None = None
    is_last: bool = False

    # About this site alone, and so never under masks. The first three tell one that has
    # lost its state where it stood; for the others see `LocalData`.
    checksum: int | None = None
    disclosed: Annotated[Array, Naturals(None)] | None = None
    in_sums: float = 0.0
    rank: int = 0
    first_folds: Annotated[Array, Naturals(None)] | None = None


def encode_request(
    header: Header, query: Query, memo: dict[int, Any] | None = None
) -> Message:
    """Write a request. The header's arrays and the query's stand side by side."""
    common = encode(header, memo) | compose(query=type(query).__name__)
    own = encode(query, memo)
    assert common.keys().isdisjoint(own), f"{type(query)} has a field of the header"
    return common | own


def asks_for_masks(message: Message) -> bool:
    """Tell whether a request lists keys or asks for one, without decoding it."""
    return "masks.run" in message or bool(str(message.get("masks_run", "")))


def decode_request(message: Message) -> tuple[Header, Query]:
    """Undo `encode_request`, or raise `MalformedError` or `RefusalError`."""
    header = decode(Header, message)
    kind = query_class(take_text(message, "query"))
    if getattr(kind, "__abstractmethods__", None):
        raise MalformedError("it names only a kind of query")
    return header, decode(kind, message)
