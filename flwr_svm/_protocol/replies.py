"""What a site half proposes to send: rows or sums. Only the gate lets either out."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeAlias

from .._utils.typing import Array
from .message import Message


class Sends(StrEnum):
    """What a reply holds, which decides the rules at the site's gate."""

    ROWS = "rows"
    SUMS = "sums"
    NOISY_SUMS = "noisy sums"


@dataclass(frozen=True)
class SumsReply:
    sums: Message  # added up over the sites
    facts: Message = field(default_factory=dict)  # about this site alone


@dataclass(frozen=True)
class RowsReply:
    ids: Array  # places among the site's distinct rows; only the gate copies those
    sums: Message = field(default_factory=dict)
    facts: Message = field(default_factory=dict)
    echoed: Message = field(default_factory=dict)  # the server's own rows, sent back


@dataclass(frozen=True)
class NoisySumsReply:
    """True sums, which the gate pays for and noises."""

    sums: Message
    sensitivities: list[float]  # by sum: how far one row can move it
    costs: Array  # by sum
    # Further rows' sums, which are not computed before the ledger allows it.
    more: Iterable[Message] = ()


Reply: TypeAlias = SumsReply | RowsReply | NoisySumsReply
