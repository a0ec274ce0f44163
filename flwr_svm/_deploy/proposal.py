"""From the coordinator's options to the terms of an invitation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._config.options import CV, HOLDOUT, Options, config_key
from .._config.settings import estimator_name, options_from, reader_from
from .._config.study import Study
from .._svm.params import NOVELTY, TASK_OF
from .._tasks import TASKS
from .._utils.validation import NO_WEIGHTS
from .invitation import OPTIONS
from .keys import node_keys

NO_VALIDATION = "none"


@dataclass(frozen=True)
class Proposal:
    """A study and its options, with the defaults of `serve`.

    Attributes
    ----------
    study : Study
        With the label, the group, the drops and the marks that were typed.
    chosen : dict
        The other options that the sites are told, by name.
    """

    study: Study
    chosen: dict[str, Any]

    @classmethod
    def of(cls, study: Study, typed: Mapping[str, Any]) -> "Proposal":
        """Combine a study file with the options that were typed, by name."""
        node_keys(study)
        chosen = {name: typed[name] for name in OPTIONS if name in typed}
        chosen["method"] = _method(study, typed.get("method"))
        chosen["validation"] = _validation(chosen)
        if "weight" in chosen and study.has_budget:
            raise ValueError(f"{NO_WEIGHTS}.")
        return cls(_with_typed_columns(study, typed), chosen)

    @property
    def options(self) -> Options:
        """What the driver is to train."""
        preprocess = self.chosen.get("preprocess", True)
        return options_from(self.chosen, "--", study=self.study, preprocess=preprocess)

    def invited_options(self, is_masked: bool) -> dict[str, Any]:
        """Return the options of the invitation, in which "auto" has been decided."""
        decided = self.chosen | {"secure_aggregation": is_masked}
        return {config_key(name): value for name, value in decided.items()}


def _method(study: Study, typed: str | None) -> str:
    if study.has_budget and typed not in (None, "private"):
        raise ValueError(
            f"The study file has a privacy budget, which the method {typed!r} would "
            "ignore. Leave out `method` or, to train without that guarantee, remove "
            "epsilon and delta from the file."
        )
    if study.has_budget:
        return "private"
    if typed is None:
        raise ValueError(
            "Choose what leaves the sites: `method` sums for sums over rows, `method` "
            "exact for raw rows, or epsilon and delta in the study file for sums with "
            "differential privacy."
        )
    return typed


def _validation(chosen: Mapping[str, Any]) -> list[str]:
    """Return the kinds of validation. A study is too costly to end without scores."""
    if chosen.get("validation") == [NO_VALIDATION]:
        return []
    if "validation" in chosen:
        return list(chosen["validation"])
    if "validation" not in TASKS[TASK_OF[estimator_name(chosen)]].options:
        return []
    return [HOLDOUT if chosen["method"] == "private" else CV]


def _with_typed_columns(study: Study, typed: Mapping[str, Any]) -> Study:
    """Move into the study what `train` would read from the options too."""
    about_columns = {
        name: typed[name]
        for name in ("label", "group", "drop", "missing")
        if name in typed
    }
    reader = reader_from(about_columns, [], study)
    label = reader.label
    if TASK_OF[estimator_name(typed)] == NOVELTY:  # It needs none.
        label = study.label or typed.get("label", "")
    study = replace(
        study,
        label=label,
        group=reader.group,
        drop=list(reader.drop),
        missing=list(reader.missing),
    )
    return Study.from_dict(study.as_dict())
