"""A deployed site's node config: its name, its files and its policy."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from .._io.reader import Reader
from .._preprocessing.conventions import Conventions
from .._preprocessing.ids import is_person_id
from .._preprocessing.table import Table, is_implied, match_names, tidy
from .._protocol.message import RefusalError
from .._utils.typing import Array
from .._utils.validation import DataError
from .options import ESTIMATOR_FLAGS, READING_FLAGS, config_key
from .policy import (
    SitePolicy,
    allows_sums,
    check_method_allowed,
    check_sums_allowed,
    within_study,
)
from .settings import Config, estimator_name, given, reader_from
from .study import Study

POLICY_KEYS = {config_key(field.name): field.name for field in fields(SitePolicy)}
READING_KEYS = tuple(config_key(name) for name in READING_FLAGS)
KEYS = ("site", "data-path", "test-path", "model-path", *POLICY_KEYS, *READING_KEYS)

_POLICY_PATHS = ("ledger", "send-log", "study", "identity-key")
# The limits that would be lost below a [table]. Another app may well have a "delta".
_LIMIT_KEYS = {*POLICY_KEYS, "drop"} - {"delta"}
_MISSPELLING_CUTOFF = 0.8  # the similarity from which a key counts as one of ours
# The reading options by which a server could make one row fail, and so learn of it.
_PARSING_OPTIONS = ("categorical", "numeric", "skip_unlabelled", "encoding", "decimal")


class NodeConfig:
    """A site's own settings. From run config it takes only how to read its columns.

    Parameters
    ----------
    node : dict
        Flower's node config, with the keys in `KEYS`.

    Attributes
    ----------
    name : str
        The site's name.
    data_path : Path or None
        Its training table. An outside validator has none.
    test_path, model_path : Path or None
        Its test table, and where it saves the final model.
    study : Study
        Its own copy of the study file, which may be empty.
    policy : SitePolicy
        Its policy, narrowed to noisy sums if it trains under a study's budget.
    label : str
        The label column that it pins, or "" if a run may choose one.
    own_drops : list of str
        The columns that it drops, whatever the run asks.
    """

    def __init__(self, node: Config) -> None:
        _check_unknown_keys(node)
        _check_required_keys(node)
        self._node = node
        self.name = str(node["site"])
        self.data_path = self._path("data-path")
        self.test_path = self._path("test-path")
        self.model_path = self._path("model-path")
        try:
            self.study = Study.of(self._path("study"))
        except ValueError as error:  # Its text has the path, which must not leave.
            raise DataError(str(error), "its study file cannot be used") from None
        try:
            self._own_options = given(node, READING_FLAGS)
            self.policy = self._read_policy()
        except ValueError as error:
            raise RefusalError(f"its node config is not valid: {error}") from None
        if self.data_path:
            self.policy = within_study(self.policy, self.study)
        self.label: str = self._own_options.get("label") or self.study.label
        self.own_drops: list[str] = self._own_options.get("drop", [])
        self._group: str = self._own_options.get("group") or self.study.group
        for role, own, agreed in (
            ("label", self.label, self.study.label),
            ("group", self._group, self.study.group),
        ):
            if agreed and not _same_column(own, agreed):
                raise RefusalError(
                    f"its node config has the {role} {own!r}, but its study file "
                    f"{agreed!r}; change one of the two"
                )

    def reader(
        self, run: Config, log: Callable[[str], None] = lambda note: None
    ) -> Reader:
        """Build the reader of the site's files. Its own settings override the run's.

        Parameters
        ----------
        run : dict
            The run config, which the server chose.
        log : callable, default=does nothing
            Called with the text of each note on a table.

        Returns
        -------
        reader : Reader
        """
        files = [path for path in (self.data_path, self.test_path) if path]
        asked = given(run, READING_FLAGS)
        estimator = estimator_name(given(run, ESTIMATOR_FLAGS))
        label = self._choose_label(asked.get("label"), estimator)
        self._check_weight(asked.get("weight", ""))
        # The site's own FILE=VALUE settings must name its files, or this raises. The
        # run's may be meant for other sites.
        reader_from(self._own_options, files)
        options = self._accepted_options(asked) | self._own_options
        options |= {"label": label, "estimator": estimator}
        options["group"] = self._choose_group(asked.get("group", ""), run)
        reader = reader_from(options, files, self.study, has_all_files=False)
        if match_names([label], reader.drop):
            raise RefusalError(f"its node config drops {label!r}, the run's label")
        if self.checks_rows(run):
            reader = replace(reader, drop=[*reader.drop, *asked.get("drop", [])])
        awaits_study = bool(run.get("study-file")) and not self.study
        return replace(
            reader, trusts_label=bool(self.label), log=log, awaits_study=awaits_study
        )

    def checks_rows(self, run: Config) -> bool:
        """Return whether one row may decide how a column is read, or cause an error.

        If not, each record is parsed on its own, as differential privacy needs.
        """
        return allows_sums(self.policy) and run.get("method") != "private"

    def rows(
        self, run: Config, log: Callable[[str], None] = lambda note: None
    ) -> tuple[Table | None, Array | None, tuple[Table, Array] | None]:
        """Read the site's files for a run.

        Parameters
        ----------
        run : dict
            The run config, which the server chose.
        log : callable, default=does nothing
            Called with the text of each note on a table.

        Returns
        -------
        X : Table or None
            The training features. None if the site only scores a model.
        y : ndarray of shape (n_samples,) or None
            The training labels.
        eval_set : tuple (X, y) or None
            The test rows.
        """
        has_saved_model = bool(run.get("model-file"))
        method = "evaluation" if has_saved_model else run.get("method", "")
        check_method_allowed(self.study, method)
        reader = self.reader(run, log)
        if self.data_path is None or has_saved_model:
            check_sums_allowed(self.policy)
            path = self.test_path or self.data_path
            assert path is not None
            return None, None, self._test_rows(reader, path)

        eval_set = None
        if self.checks_rows(run):
            X, y, dropped = reader.training_rows(self.data_path)
            if self.test_path:
                eval_set = self._test_rows(reader, self.test_path)
        else:
            X, y = reader.per_record_rows(self.data_path, self.study.feature_names)
            dropped = {
                name
                for name in reader.drop
                if X.spelling(name) or is_implied(name, X.is_sparse)
            }
            X = _drop_columns(X, reader.drop)
        not_found = set(self.own_drops) - dropped
        if not_found:
            # This raises with a suggestion: a misspelling must not let a column out.
            X.find(min(not_found), "to drop")
        return X, y, eval_set

    def _test_rows(self, reader: Reader, path: Path) -> tuple[Table, Array]:
        """Read test rows without the site's drops, which no server's model may see."""
        X, y = reader.test_rows(path)
        return _drop_columns(X, self.own_drops), y

    def _accepted_options(self, asked: Config) -> dict[str, Any]:
        """Return those of the run's reading options that the site follows."""
        allowed = set()
        if not self.study.missing:  # A mark of missing values can make no row fail.
            allowed.add("missing")
        if allows_sums(self.policy):
            allowed.update(_PARSING_OPTIONS)
            # New names could move a dropped name to another column.
            if "drop" not in self._node and not self.study.drop:
                allowed.add("names")
        # A key in node config overrides the run's, even if it is empty.
        allowed -= {key.replace("-", "_") for key in self._node}
        accepted = {name: asked[name] for name in allowed if name in asked}
        # The run may not give a column the other type than the site does.
        for kind, other in (("numeric", "categorical"), ("categorical", "numeric")):
            agreed = self.study.reading.get(other, [])
            pinned = self._own_options.get(other, []) + agreed
            columns = accepted.get(kind, [])
            accepted[kind] = [
                name for name in columns if not match_names([name], pinned)
            ]
        return accepted

    def _choose_label(self, asked: str | None, estimator: str) -> str:
        """Return the label column: the site's if it pins one, and else the run's."""
        if self.label:
            if asked and not _same_column(asked, self.label):
                raise RefusalError(
                    f"its node config pins label to {self.label!r}, but the run has "
                    f"{asked!r}; change one of the two"
                )
            return self.label
        if asked:
            return asked
        if estimator == "OneClassSVM":  # It needs no label, so the default will do.
            return "label"
        raise RefusalError("it has a table of its own, so run config must set label")

    def _choose_group(self, asked: str, run: Config) -> str:
        """Return the column of people's ids: the site's own, and else the run's.

        By another column, a server could have rows summed by a value that the site
        drops, or take away a person's protection under "private".
        """
        if not asked or _same_column(asked, self._group):
            return self._group
        if self._group:
            raise RefusalError(
                f"it pins group to {self._group!r}, but the run has {asked!r}; change "
                "one of the two"
            )
        drops = [*self.own_drops, *self.study.reading.get("drop", [])]
        rules = Conventions.from_options(self.study.reading)
        is_dropped = match_names(rules.with_aliases([asked]), rules.with_aliases(drops))
        if not self.checks_rows(run) or (is_dropped and not is_person_id(asked)):
            raise RefusalError(
                f"the run groups rows by {asked!r}, so its node config or its study "
                "file must set group to that column"
            )
        return asked

    def _check_weight(self, asked: str) -> None:
        """Refuse a weight column of the server's choice, which it would get summed."""
        if asked and not _same_column(asked, self._own_options.get("weight", "")):
            raise RefusalError(
                f"the run weighs rows by {asked!r}, so its node config must set weight "
                "to that column"
            )

    def _read_policy(self) -> SitePolicy:
        rules: dict[str, Any] = {}
        for key, name in POLICY_KEYS.items():
            if key not in self._node:
                continue
            rules[name] = self._path(key) if key in _POLICY_PATHS else self._node[key]
        # SitePolicy's own error would send the path to the server, and allows :memory:.
        if "ledger" in rules and not rules["ledger"].is_absolute():
            raise ValueError("it must give ledger as an absolute path")
        return SitePolicy(**rules)

    def _path(self, key: str) -> Path | None:
        if key not in self._node:
            return None
        return Path(str(self._node[key])).expanduser()


def _same_column(name: str, other: str) -> bool:
    return bool(match_names([tidy(name)], [tidy(other)]))


def _drop_columns(X: Table, names: Sequence[str]) -> Table:
    """Remove the named columns that a table has, or zero them if it is sparse."""
    spellings = [X.spelling(name) for name in names]
    return X.without({name for name in spellings if name}).zeroed(names)


def _check_unknown_keys(node: Config) -> None:
    """Refuse a misspelt or misplaced limit. Other apps' keys may stay."""
    for key in sorted(set(node) - set(KEYS)):
        table, _, name = key.rpartition(".")
        if table and config_key(name) in _LIMIT_KEYS:
            raise RefusalError(
                f"its node config has {name!r} below [{table}], where it has no "
                "effect; it must stand above the first line in brackets"
            )
        close = difflib.get_close_matches(key.lower(), KEYS, 1, _MISSPELLING_CUTOFF)
        if close:
            raise RefusalError(
                f"its node config has the unknown key {key!r}; it must be {close[0]!r}"
            )


def _check_required_keys(node: Config) -> None:
    """Refuse a config without a name or a table, or with an empty label."""
    is_validator = "test-path" in node and "data-path" not in node
    required = ["site", "test-path" if is_validator else "data-path"]
    if "label" in node:
        required.append("label")
    for key in required:
        if node.get(key, "") == "":
            raise RefusalError(f"its node config must set {key}")
