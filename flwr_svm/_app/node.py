"""A real site, as its own node config describes it."""

import difflib
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from flwr.app import Context

from .._data.table import is_implied, match_names, split_names, tidy
from .._flower.client import SVMClient
from .._privacy.policy import SitePolicy, allows_sums
from .._protocol.message import RefusalError
from .config import READING_KEYS, Config, noise_from, reader_from

POLICY_KEYS = {field.name.replace("_", "-"): field.name for field in fields(SitePolicy)}
KEYS = (
    "site",
    "data-path",
    "test-path",
    "model-path",
    *POLICY_KEYS,
    *READING_KEYS,
)


def real_client(context: Context) -> SVMClient:
    """Build the client from node config. Run config may only name the columns."""
    node, run = context.node_config, context.run_config
    _check_keys(node)
    policy = policy_from(node)
    if not run["label"]:
        raise RefusalError("it has a table of its own, so run config must set label")
    if "label" in node and not match_names([tidy(run["label"])], [tidy(node["label"])]):
        raise RefusalError(
            f"its node config pins label to {node['label']!r}, but the run has "
            f"{run['label']!r}; change one of the two"
        )
    is_open = allows_sums(policy)
    options: dict[str, Any] = {"label": run["label"]}
    if is_open:  # By choosing how a file is read, a server can make one row fail.
        options |= {key: run[key] for key in ("categorical", "encoding", "decimal")}
        if "drop" not in node:  # Other names would move the drop to another column.
            options["names"] = run["names"]
    options |= {key: node[key] for key in READING_KEYS if key in node}
    reader = replace(reader_from(options), trusts_label="label" in node)
    path = Path(str(node["data-path"])).expanduser()
    own_drops = split_names(str(node.get("drop", "")))
    if match_names([reader.label], own_drops):
        raise RefusalError(f"its node config drops {reader.label!r}, the run's label")

    eval_set = None
    if is_open and run["method"] != "private":
        reader = replace(reader, drop=[*own_drops, *split_names(str(run["drop"]))])
        X, y, dropped = reader.training_rows(path)
        if "test-path" in node:
            eval_set = reader.test_rows(Path(str(node["test-path"])).expanduser())
    else:
        X, y = reader.unchecked_rows(path)
        dropped = set(found := match_names(own_drops, X.columns))
        dropped |= {name for name in own_drops if is_implied(name, X.is_sparse)}
        for name in found.values():
            del X.columns[name]
    if unseen := set(own_drops) - dropped:  # A misspelling must not let a column out.
        X.find(min(unseen), "to drop")
    return SVMClient(
        X,
        y,
        str(node["site"]),
        state=context.state,
        eval_set=eval_set,
        dp_hook=noise_from(run),
        policy=policy,
        model_path=_path(node, "model-path"),
    )


def policy_from(node: Config) -> SitePolicy:
    given: dict[str, Any] = {
        name: _path(node, key) if key in ("ledger", "send-log") else node[key]
        for key, name in POLICY_KEYS.items()
        if key in node
    }
    try:
        return SitePolicy(**given)
    except ValueError as error:
        raise RefusalError(f"its node config is not valid: {error}") from None


def _path(node: Config, key: str) -> Path | None:
    """A relative ledger would be a new one whenever the node starts elsewhere."""
    path = Path(str(node[key])).expanduser() if key in node else None
    if path and key == "ledger" and not path.is_absolute():
        raise RefusalError("its node config must give ledger as an absolute path")
    return path


def _check_keys(node: Config) -> None:
    """Catch a misspelt limit, which would be no limit. Other apps' keys may stay."""
    for key in sorted(set(node) - set(KEYS)):
        if near := difflib.get_close_matches(key.lower(), KEYS, 1, cutoff=0.8):
            raise RefusalError(
                f"its node config has the unknown key {key!r}; it must be {near[0]!r}"
            )
    for key in ("site", "data-path"):
        if key not in node:
            raise RefusalError(f"its node config must set {key}")
