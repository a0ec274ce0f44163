"""The file from which a new run carries on where an earlier one stopped."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .._protocol.codec import decode, encode
from .._protocol.message import INTEGERS, Message, compose, take, take_text
from .._utils.files import check_writable, replacing
from .._utils.typing import StrPath
from .job import Job
from .saved import SavedRun
from .upgrade import upgrade

FORMAT_VERSION = 3


def was_masked(path: StrPath | None) -> bool | None:
    """Tell whether the saved run was masked; None if there is no such run."""
    if path is None:
        return None
    # `Checkpoint.load` reports any damage.
    with suppress(Exception), Path(path).open("rb") as file:
        with np.load(file, allow_pickle=False) as archive:
            settings = json.loads(str(archive["settings"]))
        return bool(settings.get("secure_aggregation"))
    return None


class Checkpoint:
    """Holds a job's state, with the settings under which alone it is valid.

    Parameters
    ----------
    path : path
    job : Job

    Attributes
    ----------
    way_out : str
        A sentence for errors.
    """

    def __init__(self, path: StrPath, job: Job) -> None:
        self._path = Path(path)
        self._job = job
        self.way_out = f"To start afresh, delete {self._path}."
        if not self._path.parent.is_dir():
            raise FileNotFoundError(
                f"Cannot keep a checkpoint at {self._path}: there is no folder "
                f"{self._path.parent}. Create it."
            )
        check_writable(self._path.parent, [self._path.name])

    def save(self) -> None:
        """Replace the file with the job's present state."""
        job = self._job
        saved = SavedRun(
            job.state,
            job.run.pool,
            job.roster.saved(),
            job.history.renamed(job.roster.name_of),
            job.budget.spending if job.budget else None,
        )
        header = compose(
            checkpoint_version=FORMAT_VERSION, settings=json.dumps(job.settings)
        )
        arrays: dict[str, Any] = header | encode(saved)
        with replacing(self._path, holds_rows=True) as file:
            np.savez(file, **arrays)

    def load(self) -> bool:
        """Bring the job to the saved state, and tell whether there was one."""
        if not self._path.exists():
            return False
        with self._path.open("rb") as file:
            try:
                with np.load(file, allow_pickle=False) as archive:
                    arrays = dict(archive)
                objection = self._objection(arrays)
                if objection is None:
                    self._restore(arrays)
                    return True
            except Exception as error:  # Damage can surface as nearly any error.
                raise ValueError(
                    f"{self._path} is cut short, damaged or not a flwr-svm checkpoint. "
                    f"{self.way_out}"
                ) from error
        raise ValueError(f"{self._path} {objection}. {self.way_out}")

    def _restore(self, arrays: Message) -> None:
        job = self._job
        is_current = arrays["checkpoint_version"] == FORMAT_VERSION
        saved = decode(SavedRun, arrays) if is_current else upgrade(arrays, job)
        if saved.state.schema is None:
            raise ValueError("It holds no run.")
        job.state = saved.state
        job.run.pool = saved.pool
        job.roster.restore(saved.roster)
        job.history = saved.history.renamed(job.roster.former_node)
        if job.budget:
            assert saved.spending is not None
            job.budget.restore(saved.spending)

    def _objection(self, arrays: Message) -> str | None:
        version = int(take(arrays, "checkpoint_version", INTEGERS))
        if version > FORMAT_VERSION:
            return (
                f"has checkpoint format {version}, but this flwr-svm reads formats up "
                f"to {FORMAT_VERSION}; upgrade it to resume"
            )
        settings = self._job.settings
        saved = json.loads(take_text(arrays, "settings"))
        for name in settings | saved:
            if saved.get(name) != settings.get(name):
                return (
                    f"is from a run with {name}={saved.get(name)!r}, but this one has "
                    f"{name}={settings.get(name)!r}; resuming needs the same settings"
                )
        return None
