"""A real site, as its own node config describes it."""

import difflib
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from .._io.reader import Reader
from .._preprocessing.table import Table, is_implied, match_names, tidy
from .._protocol.message import RefusalError
from .._utils.typing import Array
from .._utils.validation import DataError
from .options import ESTIMATOR_FLAGS, READING_FLAGS
from .policy import (
    SitePolicy,
    allows_sums,
    check_method_allowed,
    check_sums_allowed,
    within_study,
)
from .settings import Config, estimator_name, given, reader_from
from .study import Study

POLICY_KEYS = {field.name.replace("_", "-"): field.name for field in fields(SitePolicy)}
READING_KEYS = tuple(key.replace("_", "-") for key in READING_FLAGS)
KEYS = ("site", "data-path", "test-path", "model-path", *POLICY_KEYS, *READING_KEYS)
_POLICY_PATHS = ("ledger", "send-log", "study", "identity-key")


class NodeConfig:
    """A site's own settings. Of run config it takes only how to read its columns."""

    def __init__(self, node: Config) -> None:
        _check_keys(node)
        self._node, self.name = node, str(node["site"])
        self.data_path = self._path("data-path")  # A validator has none.
        self.test_path = self._path("test-path")
        self.model_path = self._path("model-path")
        try:
            self.study = Study.of(self._path("study"))
        except ValueError as error:  # Its text has the path.
            raise DataError(str(error), "its study file cannot be used") from None
        try:
            self._own = given(node, READING_FLAGS)
            self.policy = self._policy()
        except ValueError as error:
            raise RefusalError(f"its node config is not valid: {error}") from None
        if self.data_path:
            self.policy = within_study(self.policy, self.study)
        self.label: str = self._own.get("label") or self.study.label  # if it pins one
        self.own_drops: list[str] = self._own.get("drop", [])
        if self.study.label and not _are_alike(self.label, self.study.label):
            raise RefusalError(
                f"its node config has the label {self.label!r}, but its study file "
                f"{self.study.label!r}; change one of the two"
            )

    def reader(self, run: Config, log: Callable[[str], None]) -> Reader:
        """Return the reader of its files. The site's own settings win over a run's."""
        files = [it for it in (self.data_path, self.test_path) if it]
        asked = given(run, READING_FLAGS)
        estimator = estimator_name(given(run, ESTIMATOR_FLAGS))
        unused = "label" * (estimator == "OneClassSVM" and not self.label)
        label, drop = self._label(asked.get("label") or unused), asked.get("drop", [])
        self._check_weight(asked.get("weight", ""))
        # By choosing how a file is read, a server can make one row fail. A mark of
        # missing values cannot.
        taken = {"missing"}
        if allows_sums(self.policy):
            taken |= {
                "categorical",
                "numeric",
                "skip_unlabelled",
                "encoding",
                "decimal",
            }
            if "drop" not in self._node and not self.study.drop:  # or it could move
                taken.add("names")
        taken -= {key.replace("-", "_") for key in self._node}  # even if it is empty
        taken -= {"missing"} if self.study.missing else set()
        asked = {key: asked[key] for key in taken & asked.keys()}
        for key, other in (("numeric", "categorical"), ("categorical", "numeric")):
            own = [*self._own.get(other, ()), *self.study.reading.get(other, ())]
            names = asked.get(key, [])
            asked[key] = [it for it in names if not match_names([it], own)]
        reader_from(
            self._own, files
        )  # Only the site's own settings must name its files.
        reader = reader_from(
            asked | self._own | {"label": label, "estimator": estimator},
            files,
            self.study,
            has_all=False,
        )
        if match_names([label], reader.drop):
            raise RefusalError(f"its node config drops {label!r}, the run's label")
        if self.checks_rows(run):
            reader = replace(reader, drop=[*reader.drop, *drop])
        awaits_study = bool(run.get("study-file")) and not self.study
        return replace(
            reader, trusts_label=bool(self.label), log=log, awaits_study=awaits_study
        )

    def checks_rows(self, run: Config) -> bool:
        """Tell whether a row may decide how a column is read, or cause an error."""
        return allows_sums(self.policy) and run.get("method") != "private"

    def rows(
        self, run: Config, log: Callable[[str], None]
    ) -> tuple[Table | None, Array | None, tuple[Table, Array] | None]:
        """Return the site's features, its labels, and any test rows."""
        method = "evaluation" if run.get("model-file") else run.get("method", "")
        check_method_allowed(self.study, method)
        reader, eval_set = self.reader(run, log), None
        if self.data_path is None or run.get("model-file"):
            check_sums_allowed(self.policy)
            path = self.test_path or self.data_path
            assert path is not None
            return None, None, self._test_rows(reader, path)
        if self.checks_rows(run):
            X, y, dropped = reader.training_rows(self.data_path)
            eval_set = (
                self._test_rows(reader, self.test_path) if self.test_path else None
            )
        else:
            X, y = reader.per_record_rows(self.data_path)
            found = {name: X.spelling(name) for name in reader.drop}
            dropped = {it for it in found if found[it] or is_implied(it, X.is_sparse)}
            X = X.without(set(filter(None, found.values()))).zeroed(reader.drop)
        # A misspelling must not let a column out.
        if unseen := set(self.own_drops) - dropped:
            X.find(min(unseen), "to drop")
        return X, y, eval_set

    def _test_rows(self, reader: Reader, path: Path) -> tuple[Table, Array]:
        """Not even a model of the server's choosing may read a dropped column."""
        X, y = reader.test_rows(path)
        X = X.without(set(filter(None, map(X.spelling, self.own_drops))))
        return X.zeroed(self.own_drops), y

    def _label(self, asked: str | None) -> str:
        if not (label := asked or self.label):
            raise RefusalError(
                "it has a table of its own, so run config must set label"
            )
        if self.label and not _are_alike(label, self.label):
            raise RefusalError(
                f"its node config pins label to {self.label!r}, but the run has "
                f"{label!r}; change one of the two"
            )
        return self.label or label

    def _check_weight(self, asked: str) -> None:
        """A server that chose the column could have any column summed."""
        if asked and not _are_alike(asked, self._own.get("weight", "")):
            raise RefusalError(
                f"the run weighs rows by {asked!r}, so its node config must set weight "
                "to that column"
            )

    def _policy(self) -> SitePolicy:
        given: dict[str, Any] = {
            name: self._path(key) if key in _POLICY_PATHS else self._node[key]
            for key, name in POLICY_KEYS.items()
            if key in self._node
        }
        # SitePolicy's own error would send the path to the server, and allows :memory:.
        if "ledger" in given and not given["ledger"].is_absolute():
            raise ValueError("it must give ledger as an absolute path")
        return SitePolicy(**given)

    def _path(self, key: str) -> Path | None:
        return Path(str(self._node[key])).expanduser() if key in self._node else None


def _are_alike(label: str, other: str) -> bool:
    return bool(match_names([tidy(label)], [tidy(other)]))


def _check_keys(node: Config) -> None:
    """Catch a misspelt limit, which would be no limit. Other apps' keys may stay."""
    for key in sorted(set(node) - set(KEYS)):
        table, _, last = key.rpartition(".")
        if table and last.replace("_", "-") in {*POLICY_KEYS, "drop"} - {"delta"}:
            raise RefusalError(
                f"its node config has {last!r} below [{table}], where it has no "
                "effect; it must stand above the first line in brackets"
            )
        if near := difflib.get_close_matches(key.lower(), KEYS, 1, cutoff=0.8):
            raise RefusalError(
                f"its node config has the unknown key {key!r}; it must be {near[0]!r}"
            )
    table = (
        "test-path"
        if {"data-path", "test-path"} & {*node} == {"test-path"}
        else "data-path"
    )
    for key in ("site", table, *{"label"}.intersection(node)):
        if node.get(key, "") == "":
            raise RefusalError(f"its node config must set {key}")
