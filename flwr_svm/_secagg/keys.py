"""The public keys that sites offer for a run, and the list that a request carries."""

from dataclasses import dataclass

import numpy as np

from .._protocol.message import (
    UNSIGNED,
    MalformedError,
    Message,
    compose,
    take,
    take_counts,
    take_text,
)

MAX_SITES = 10_000
MAX_MASKED_FOLDS = 10  # More would set a site's rows apart.


@dataclass(frozen=True)
class SignedKey:
    """A site's X25519 key for one run, signed with its identity key."""

    site: str
    public: bytes
    max_colluding: int
    signature: bytes

    def __str__(self) -> str:
        parts = self.public.hex(), self.max_colluding, self.signature.hex(), self.site
        return " ".join(map(str, parts))

    @classmethod
    def parse(cls, text: str) -> "SignedKey":
        try:
            public, limit, signature, site = text.split(" ", 3)
            key = cls(site, bytes.fromhex(public), int(limit), bytes.fromhex(signature))
            if len(key.public) == 32 and 0 <= key.max_colluding <= MAX_SITES:
                return key
        except ValueError:
            pass
        raise MalformedError("it holds a key that is not valid")


@dataclass(frozen=True)
class KeyList:
    """The sites whose masks are to cancel."""

    run: str
    keys: tuple[SignedKey, ...]  # sorted by site
    max_colluding: int

    @property
    def sites(self) -> list[str]:
        return [key.site for key in self.keys]

    @property
    def n_honest(self) -> int:
        return len(self.keys) - self.max_colluding

    def to_message(self) -> Message:
        lines = "\n".join(map(str, self.keys)).encode()
        keys = np.frombuffer(lines, np.uint8)  # Text would take four bytes a letter.
        return compose(run=self.run, keys=keys, max_colluding=self.max_colluding)

    @classmethod
    def from_message(cls, message: Message) -> "KeyList":
        text = take(message, "keys", UNSIGNED, None).tobytes().decode(errors="replace")
        if text.count("\n") >= MAX_SITES:
            raise MalformedError(f"it lists over {MAX_SITES:,} sites")
        return cls(
            take_text(message, "run"),
            tuple(map(SignedKey.parse, text.split("\n"))),
            int(take_counts(message, "max_colluding")),
        )
