"""The public keys that sites offer for a run, and the list that a request carries."""

from contextlib import suppress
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
MAX_MASKED_FOLDS = 10  # With more, the folds' totals would single out rows.
MIN_HONEST_SITES = 2  # The total over one site is that site's own sum.
_PUBLIC_KEY_BYTES = 32


@dataclass(frozen=True)
class SignedKey:
    """A site's X25519 key for one run, signed with its identity key.

    Parameters
    ----------
    site : str
        The site's name.
    public : bytes
        The raw public key.
    max_colluding : int
        The number of colluding sites that the site's policy allows for.
    signature : bytes
        The Ed25519 signature over these three, the run and the roster.
    """

    site: str
    public: bytes
    max_colluding: int
    signature: bytes

    def __str__(self) -> str:
        public = self.public.hex()
        return f"{public} {self.max_colluding} {self.signature.hex()} {self.site}"

    @classmethod
    def parse(cls, text: str) -> "SignedKey":
        """Read the line that `str` gives, or raise `MalformedError`."""
        with suppress(ValueError):
            public, limit, signature, site = text.split(" ", 3)
            key = cls(site, bytes.fromhex(public), int(limit), bytes.fromhex(signature))
            has_valid_length = len(key.public) == _PUBLIC_KEY_BYTES
            if has_valid_length and 0 <= key.max_colluding <= MAX_SITES:
                return key
        raise MalformedError("it holds a key that is not valid")


@dataclass(frozen=True)
class KeyList:
    """The keys of the sites whose masks are to cancel.

    Parameters
    ----------
    run : str
        The run for which the keys were signed.
    keys : tuple of SignedKey
        One for each site, sorted by site.
    max_colluding : int
        The most sites that may collude with the server.
    """

    run: str
    keys: tuple[SignedKey, ...]
    max_colluding: int

    @property
    def sites(self) -> list[str]:
        """The sites' names, in the order of `keys`."""
        return [key.site for key in self.keys]

    @property
    def n_honest(self) -> int:
        """The fewest sites that do not collude with the server."""
        return len(self.keys) - self.max_colluding

    def to_message(self) -> Message:
        """Encode the list for a request."""
        lines = "\n".join(map(str, self.keys)).encode()
        keys = np.frombuffer(lines, np.uint8)  # Text would take four bytes a letter.
        return compose(run=self.run, keys=keys, max_colluding=self.max_colluding)

    @classmethod
    def from_message(cls, message: Message) -> "KeyList":
        """Decode a list, without verifying it; see `masks.check_keys`."""
        text = take(message, "keys", UNSIGNED, None).tobytes().decode(errors="replace")
        if text.count("\n") >= MAX_SITES:
            raise MalformedError(f"it lists over {MAX_SITES:,} sites")
        return cls(
            take_text(message, "run"),
            tuple(map(SignedKey.parse, text.split("\n"))),
            int(take_counts(message, "max_colluding")),
        )
