"""A site's part in secure aggregation: its key for a run, and the masks of a reply."""

import json
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from .._config.options import READING_FLAGS
from .._config.settings import Config, given
from .._config.study import Study
from .._federation.handshake import Handshake
from .._protocol.message import Message, RefusalError, digest, message_fields, section
from .._protocol.spec import DenseSpec, Noisy, Spec
from .._secagg.fixed_point import Integers
from .._secagg.identity import Identity
from .._secagg.keys import KeyList
from .._secagg.masks import (
    VERSION,
    add_masks,
    check_keys,
    data_tag,
    shared_secrets,
    signed_key,
)
from .outgoing import LostKeyError

_DIGEST_BYTES = 32


@dataclass(frozen=True)
class Masks:
    """The masks for one request, whose keys have been checked."""

    identity: Identity
    keys: KeyList
    binding: bytes  # a hash of all that the site was told
    _secrets: dict[str, bytes]
    _memory: Message

    @property
    def rank(self) -> int:
        return self.keys.sites.index(self.identity.site)

    def mask_noisy(self, steps: Message) -> Message:
        """Mask noised steps. The ledger must keep the result: noise is drawn once."""
        spec = {name: Noisy(values.shape) for name, values in steps.items()}
        return self._mask(Integers.encode(spec, steps, len(self.keys.keys)))

    def mask_exact(self, spec: Spec, sums: Message | None, group: str) -> Message:
        """Mask sums over the "training" or "test" rows. None stands for a failure."""
        self._check_roster(group)
        self.identity.commit_to_roster()
        dense_spec = cast(DenseSpec, spec)
        if sums is None:
            values = Integers.failed(dense_spec)
        else:
            values = Integers.encode(dense_spec, sums, len(self.keys.keys))
        self._record(values)
        return self._mask(values)

    def _check_roster(self, group: str) -> None:
        roster = self.identity.roster
        absent = sorted(set(roster.keys) - set(self.keys.sites))
        if absent:
            raise RefusalError(
                f"the request leaves out {absent}, and totals over two sets of sites "
                "give away their difference; every site of its roster must take part"
            )
        n_sites = len(roster.groups[group])
        n_needed = self.keys.max_colluding + 2
        if n_sites < n_needed:
            raise RefusalError(
                f"its study file lists {n_sites} site(s) with {group} rows, but "
                f"with max_colluding={self.keys.max_colluding} a total needs {n_needed}"
            )

    def _record(self, values: Integers) -> None:
        """Refuse a second reply under the same masks: the difference would show."""
        entry = self.binding + digest(*message_fields(values.to_message()))
        nothing = np.empty((0, 2 * _DIGEST_BYTES), np.uint8)
        earlier = self._memory.get("masks.replies", nothing)
        known = {bytes(row[:_DIGEST_BYTES]): bytes(row) for row in earlier}
        if known.setdefault(self.binding, entry) != entry:
            raise RefusalError(
                "its sums differ from those that it gave for this request"
            )
        entries = np.frombuffer(b"".join(known.values()), np.uint8)
        self._memory["masks.replies"] = entries.reshape(-1, 2 * _DIGEST_BYTES)

    def _mask(self, values: Integers) -> Message:
        add_masks(values, self.identity.site, self._secrets, self.binding)
        return values.to_message()


class Masking:
    """Keeps the run's secret key in the site's memory, and nowhere else."""

    def __init__(self, identity: Identity, study: Study, max_colluding: int) -> None:
        self.identity = identity
        self.run_config: Config = {}  # by which a server may affect how a file is read
        self._study = study
        self._max_colluding = max_colluding

    def offer_key(
        self, handshake: Handshake, run: str, memory: Message, data: bytes | None
    ) -> Handshake:
        """Add a signed key for the run. `data` is a digest of the rows, if allowed."""
        secret = _secret(run, memory)
        if secret is None:
            secret = X25519PrivateKey.generate()
            for name in section(memory, "masks"):
                del memory[f"masks.{name}"]
            memory["masks.run"] = np.array(run)
            memory["masks.secret"] = np.frombuffer(secret.private_bytes_raw(), np.uint8)
        tag = ""
        if data is not None:
            tag = self._tag(data)
            memory.setdefault("masks.data", np.array(tag))
        key = signed_key(self.identity, run, secret, self._max_colluding)
        fingerprint = self.identity.roster.fingerprint
        return replace(handshake, key=str(key), roster=fingerprint, data_tag=tag)

    def has_changed(self, memory: Message, data: bytes) -> bool:
        """Tell whether the digest of the rows differs from the run's first."""
        tag = self._tag(data)
        return str(memory.setdefault("masks.data", np.array(tag))) != tag

    def open(self, keys: KeyList, request: Message, memory: Message) -> Masks:
        """Check a request's keys, and bind the masks to all that the site was told."""
        check_keys(self.identity, keys, self._max_colluding)
        secret = _secret(keys.run, memory)
        own = {key.site: key.public for key in keys.keys}.get(self.identity.site)
        if secret is None or secret.public_key().public_bytes_raw() != own:
            raise LostKeyError
        study = self._study
        classes = sorted(map(str, study.classes))
        categories = {k: sorted(map(str, v)) for k, v in study.categories.items()}
        lists = json.dumps([classes, categories], sort_keys=True)
        config = repr(sorted(self.run_config.items()))
        # The request holds the keys, and the number of sites that may collude.
        binding = digest(VERSION, lists, config, *message_fields(request))
        secrets = shared_secrets(self.identity.site, secret, keys)
        return Masks(self.identity, keys, binding, secrets, memory)

    def _tag(self, data: bytes) -> str:
        """Return a tag that changes with a mark of missing values, used or not."""
        reading = given(self.run_config, READING_FLAGS)
        return data_tag(self.identity, digest(data, repr(reading)))


def _secret(run: str, memory: Message) -> X25519PrivateKey | None:
    if "masks.secret" not in memory or str(memory["masks.run"]) != run:
        return None
    return X25519PrivateKey.from_private_bytes(memory["masks.secret"].tobytes())
