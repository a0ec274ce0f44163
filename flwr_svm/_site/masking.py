"""A site's part in secure aggregation: its key for a run, and the masks of a reply."""

import json
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from .._config.options import READING_FLAGS
from .._config.policy import SitePolicy
from .._config.settings import Config, given
from .._config.study import Study
from .._federation.dataset import Dataset
from .._federation.handshake import Handshake, Invitation
from .._federation.query import Folds
from .._preprocessing.table import Table
from .._protocol.message import Message, RefusalError, digest, message_fields, section
from .._protocol.spec import DenseSpec, Noisy, Spec
from .._secagg.fixed_point import Integers
from .._secagg.identity import Identity
from .._secagg.keys import MIN_HONEST_SITES, KeyList
from .._secagg.masks import (
    VERSION,
    add_masks,
    check_keys,
    data_tag,
    fold_offset,
    shared_secrets,
    signed_key,
)
from .._secagg.records import TableRecord
from .._utils.typing import Array
from .outgoing import LostKeyError


@dataclass(frozen=True)
class Masks:
    """The masks for one request, whose keys have been checked."""

    identity: Identity
    keys: KeyList
    binding: bytes  # a hash of all that the site was told
    _secrets: dict[str, bytes]

    @property
    def rank(self) -> int:
        return self.keys.sites.index(self.identity.site)

    def first_folds(self, folds: Folds) -> Array:
        """Return the secret fold at which each class starts, the same in every run."""
        labels = map(str, folds.classes.tolist())
        offsets = [fold_offset(self.identity, label, folds.n_folds) for label in labels]
        return np.array(offsets, np.int64)

    def mask_noisy(self, steps: Message) -> Message:
        """Mask noised steps. The ledger must keep the result: noise is drawn once."""
        spec = {name: Noisy(values.shape) for name, values in steps.items()}
        return self._mask(Integers.encode(spec, steps, len(self.keys.keys)))

    def encode_exact(self, spec: Spec, sums: Message | None) -> Integers:
        """Return sums as integers. None stands for a failure."""
        dense_spec = cast(DenseSpec, spec)
        if sums is None:
            return Integers.failed(dense_spec)
        return Integers.encode(dense_spec, sums, len(self.keys.keys))

    def mask_exact(self, values: Integers) -> Message:
        """Mask sums, or refuse if others have left under the same masks."""
        records = self.identity.records
        if records:
            tag = data_tag(self.identity, digest(*message_fields(values.to_message())))
            records.commit_to_reply(self.binding.hex(), tag)
        return self._mask(values)

    def check_roster(self, group: str) -> None:
        """Refuse a sum over "training" or "test" rows that too few sites would hide."""
        roster = self.identity.roster
        absent = sorted(set(roster.keys) - set(self.keys.sites))
        if absent:
            raise RefusalError(
                f"the request leaves out {absent}, and totals over two sets of sites "
                "give away their difference; every site of its roster must take part"
            )
        n_sites = len(roster.groups[group])
        n_needed = self.keys.max_colluding + MIN_HONEST_SITES
        if n_sites < n_needed:
            raise RefusalError(
                f"its study file lists {n_sites} site(s) with {group} rows, but "
                f"with max_colluding={self.keys.max_colluding} a total needs {n_needed}"
            )
        self.identity.commit_to_roster()

    def _mask(self, values: Integers) -> Message:
        add_masks(values, self.identity.site, self._secrets, self.binding)
        return values.to_message()


class Masking:
    """Keeps the run's secret key in the site's memory, and nowhere else."""

    def __init__(self, identity: Identity, study: Study, policy: SitePolicy) -> None:
        self.identity = identity
        # By this a server may affect how a file is read. None if it is not known.
        self.run_config: Config | None = {}
        self._study = study
        self._max_colluding = policy.max_colluding
        self._min_class_rows = policy.min_class_rows
        self._agreed: tuple[KeyList, dict[str, bytes]] | None = None

    def offer_key(
        self,
        handshake: Handshake,
        invitation: Invitation,
        memory: Message,
        data: bytes | None,
    ) -> Handshake:
        """Add a signed key for the run. `data` is a digest of the rows, if allowed."""
        self._known_run_config()
        run = invitation.masks_run
        secret = _secret(run, memory)
        if secret is None:
            secret = X25519PrivateKey.generate()
            for name in section(memory, "masks"):
                del memory[f"masks.{name}"]
            memory["masks.run"] = np.array(run)
            memory["masks.secret"] = np.frombuffer(secret.private_bytes_raw(), np.uint8)
        tag = ""
        if data is not None:
            tag = self._tag(data, invitation.tag_salt)
            memory.setdefault("masks.data", np.array(self._tag(data)))
        key = signed_key(self.identity, run, secret, self._max_colluding)
        fingerprint = self.identity.roster.fingerprint
        return replace(
            handshake,
            key=str(key),
            roster=fingerprint,
            data_tag=tag,
            min_class_rows=self._min_class_rows,
        )

    def has_changed(self, memory: Message, data: bytes) -> bool:
        """Tell whether the digest of the rows differs from the run's first."""
        tag = self._tag(data)
        return str(memory.setdefault("masks.data", np.array(tag))) != tag

    def commit_to_table(self, dataset: Dataset, group: str) -> None:
        """Refuse rows so like an earlier run's that two totals would show the rest."""
        records = self.identity.records
        if records is None or not len(dataset):
            return
        X = dataset.X
        columns = list(X.columns) if isinstance(X, Table) else dataset.n_columns
        reading = self._tag(digest(repr(columns), self._study.about_tables()))
        content = data_tag(self.identity, dataset.digest)
        table = TableRecord(group, reading, content, len(dataset))
        records.commit_to_table(table, self._min_class_rows)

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
        config = repr(sorted(self._known_run_config().items()))
        # The request holds the keys, and the number of sites that may collude.
        binding = digest(VERSION, lists, config, *message_fields(request))
        if self._agreed is None or self._agreed[0] != keys:
            self._agreed = keys, shared_secrets(self.identity.site, secret, keys)
        return Masks(self.identity, keys, binding, self._agreed[1])

    def _known_run_config(self) -> Config:
        if self.run_config is None:
            raise RefusalError(
                "its masks must cover Flower's run config; it must give its SVMClient "
                "run_config=context.run_config"
            )
        return self.run_config

    def _tag(self, data: bytes, salt: str = "") -> str:
        """Return a tag that changes with a mark of missing values, used or not."""
        reading = given(self._known_run_config(), READING_FLAGS)
        salts = [salt] if salt else []  # Checkpoints of format 2 have none.
        return data_tag(self.identity, digest(data, repr(reading), *salts))


def _secret(run: str, memory: Message) -> X25519PrivateKey | None:
    if "masks.secret" not in memory or str(memory["masks.run"]) != run:
        return None
    return X25519PrivateKey.from_private_bytes(memory["masks.secret"].tobytes())
