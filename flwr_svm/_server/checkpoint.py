"""The file from which a new run carries on where an earlier one stopped."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._protocol.message import INTEGERS, Message, compose, take, take_text
from .._utils.files import check_writable, replacing
from .._utils.typing import StrPath

FORMAT_VERSION = 3


class Checkpoint:
    """Holds a run's state, with the settings under which alone it is valid."""

    def __init__(self, path: StrPath, settings: Mapping[str, Any]) -> None:
        self.path = Path(path)
        self._settings = settings
        self.way_out = f"To start afresh, delete {self.path}."
        if not self.path.parent.is_dir():
            raise FileNotFoundError(
                f"Cannot keep a checkpoint at {self.path}: there is no folder "
                f"{self.path.parent}. Create it."
            )
        check_writable(self.path.parent, [self.path.name])

    def save(self, state: Message) -> None:
        header = compose(
            checkpoint_version=FORMAT_VERSION, settings=json.dumps(self._settings)
        )
        arrays: dict[str, Any] = header | state
        with replacing(self.path, holds_rows=True) as file:
            np.savez(file, **arrays)

    def load(self, restore: Callable[[Message], None]) -> bool:
        """Give the saved state, if there is one, to `restore`."""
        if not self.path.exists():
            return False
        with self.path.open("rb") as file:
            try:
                with np.load(file, allow_pickle=False) as archive:
                    state = dict(archive)
                if not (objection := self._objection(state)):
                    restore(_migrated(state))
                    return True
            except Exception as error:  # Damage can surface as nearly any error.
                raise ValueError(
                    f"{self.path} is cut short, damaged or not a flwr-svm checkpoint. "
                    f"{self.way_out}"
                ) from error
        raise ValueError(f"{self.path} {objection}. {self.way_out}")

    def _objection(self, state: Message) -> str | None:
        version = int(take(state, "checkpoint_version", INTEGERS))
        if version > FORMAT_VERSION:
            return (
                f"has checkpoint format {version}, but this flwr-svm reads formats up "
                f"to {FORMAT_VERSION}; upgrade it to resume"
            )
        saved = json.loads(take_text(state, "settings"))
        for name in {**self._settings, **saved}:
            if saved.get(name) != (value := self._settings.get(name)):
                return (
                    f"is from a run with {name}={saved.get(name)!r}, but this one has "
                    f"{name}={value!r}; resuming needs the same settings"
                )
        return None


def _migrated(state: Message) -> Message:
    """Bring the arrays of formats 1 and 2 up to date."""
    if state["checkpoint_version"] == FORMAT_VERSION:
        return state
    for index in range(len(state["roster.sites"])):
        if {f"roster.{index}.class_totals", "total.class_totals"} & state.keys():
            state[f"roster.{index}.counts_weightless"] = np.array(True)
    if not state.get("search.is_finished", True):  # The method had been started too.
        state = {k: v for k, v in state.items() if not k.startswith("method.")}
    steps = dict.fromkeys(state["roster.sites"].tolist(), int(state.get("n_steps", 0)))
    return compose(steps_of=json.dumps(steps)) | state
