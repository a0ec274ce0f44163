"""A site's part in secure aggregation: its key for a run, and the masks of a reply."""

import json
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from .._config.options import READING_FLAGS
from .._config.settings import Config, given
from .._config.study import Study
from .._protocol.message import (
    Message,
    RefusalError,
    compose,
    section,
    take_counts,
    take_text,
)
from .._protocol.spec import DenseSpec, Noisy, layout_from_json
from .._secagg.fixed_point import Integers
from .._secagg.identity import Identity
from .._secagg.keys import MAX_MASKED_FOLDS, KeyList
from .._secagg.masks import (
    VERSION,
    add_masks,
    check_keys,
    data_tag,
    digest,
    message_fields,
    shared_secrets,
    signed_key,
)


@dataclass(frozen=True)
class Masks:
    """The masks for one request, whose keys have been checked."""

    identity: Identity
    keys: KeyList
    spec: DenseSpec
    binding: bytes  # a hash of all that the site was told
    _secrets: dict[str, bytes]
    _memory: Message

    @property
    def rank(self) -> int:
        return self.keys.sites.index(self.identity.site)

    def over_noisy(self, steps: Message) -> Message:
        """Mask noised steps. The ledger must keep the result: noise is drawn once."""
        spec = {name: Noisy(it.shape) for name, it in steps.items()}
        return self._over(Integers.encode(spec, steps, len(self.keys.keys)))

    def over_exact(self, sums: Message | None, groups: Collection[str]) -> Message:
        """Mask sums over "training" or "test" rows. None stands for a failure."""
        roster, needed = self.identity.roster, self.keys.max_colluding + 2
        if absent := sorted(set(roster.keys) - set(self.keys.sites)):
            raise RefusalError(
                f"the request leaves out {absent}, and totals over two sets of sites "
                "give away their difference; every site of its roster must take part"
            )
        for group in groups:
            if (n_sites := len(roster.groups[group])) < needed:
                raise RefusalError(
                    f"its study file lists {n_sites} site(s) with {group} rows, but "
                    f"with max_colluding={needed - 2} a total needs {needed}"
                )
        self.identity.commit_to_roster()
        values = Integers.failed(self.spec)
        if sums is not None:
            values = Integers.encode(self.spec, sums, len(self.keys.keys))
        # Two replies under the same masks would show their difference.
        entry = self.binding + digest(*message_fields(values.to_message()))
        earlier = self._memory.get("masks.replies", np.empty((0, 64), np.uint8))
        known = {bytes(row[:32]): bytes(row) for row in earlier}
        if known.setdefault(self.binding, entry) != entry:
            raise RefusalError(
                "its sums differ from those that it gave for this request"
            )
        entries = np.frombuffer(b"".join(known.values()), np.uint8)
        self._memory["masks.replies"] = entries.reshape(-1, 64)
        return self._over(values)

    def _over(self, values: Integers) -> Message:
        add_masks(values, self.identity.site, self._secrets, self.binding)
        return values.to_message()


class Masking:
    """Keeps the run's secret key in the site's memory, and nowhere else."""

    def __init__(self, identity: Identity, study: Study, max_colluding: int) -> None:
        self.identity, self._study, self._max_colluding = identity, study, max_colluding
        self.run_config: Config = {}  # by which a server may affect how a file is read

    def offer_key(
        self, request: Message, memory: Message, data: bytes | None
    ) -> Message:
        """Sign a key for the run. `data` is a digest of the rows, if it may be used."""
        run = take_text(request, "masks.run")
        if (secret := _secret(run, memory)) is None:
            secret = X25519PrivateKey.generate()
            raw = np.frombuffer(secret.private_bytes_raw(), np.uint8)
            for name in section(memory, "masks"):
                del memory[f"masks.{name}"]
            memory |= {"masks.run": np.array(run), "masks.secret": raw}
        key = signed_key(self.identity, run, secret, self._max_colluding)
        offer = compose(key=str(key), roster=self.identity.roster.fingerprint)
        if data is not None:
            offer |= compose(data_tag=self._tag(data))
            memory.setdefault("masks.data", offer["data_tag"])
        return offer

    def has_changed(self, memory: Message, data: bytes) -> bool:
        tag = self._tag(data)
        return str(memory.setdefault("masks.data", np.array(tag))) != tag

    def open(self, purpose: str, request: Message, memory: Message) -> Masks | None:
        """Check a request's keys. None means that this site's own is not among them."""
        keys = KeyList.from_message(section(request, "masks"))
        check_keys(self.identity, keys, self._max_colluding)
        secret = _secret(keys.run, memory)
        own = {key.site: key.public for key in keys.keys}.get(self.identity.site)
        if secret is None or secret.public_key().public_bytes_raw() != own:
            return None
        if "cv" in request and take_counts(request, "cv") > MAX_MASKED_FOLDS:
            raise RefusalError(f"under masks it takes at most {MAX_MASKED_FOLDS} folds")
        study = self._study
        listed = {k: sorted(map(str, it)) for k, it in study.categories.items()}
        lists = json.dumps([sorted(map(str, study.classes)), listed], sort_keys=True)
        # The request holds the keys, their number that may collude, and the layout.
        config = repr(sorted(self.run_config.items()))
        binding = digest(VERSION, purpose, lists, config, *message_fields(request))
        spec = layout_from_json(take_text(request, "masks.spec"))
        secrets = shared_secrets(self.identity.site, secret, keys)
        return Masks(self.identity, keys, spec, binding, secrets, memory)

    def _tag(self, data: bytes) -> str:
        """It changes with a mark of missing values, whether or not a cell has that."""
        reading = given(self.run_config, READING_FLAGS)
        return data_tag(self.identity, digest(data, repr(reading)))


def _secret(run: str, memory: Message) -> X25519PrivateKey | None:
    if "masks.secret" not in memory or str(memory["masks.run"]) != run:
        return None
    return X25519PrivateKey.from_private_bytes(memory["masks.secret"].tobytes())
