"""`flwr-svm check`: a site's dry run, which sends nothing and writes no file."""

import tomllib
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .._config.node import KEYS, POLICY_KEYS, NodeConfig
from .._config.settings import estimator_name, options_from
from .._privacy.accounting import affordable_cost, epsilon_of
from .._privacy.ledger import Ledger
from .._protocol.message import RefusalError
from .._secagg.identity import Identity
from .columns import show_columns, show_table
from .dry_run import spent, verdicts
from .terminal import given, show


def run(args: Namespace) -> None:
    node = _read(args.config)
    estimator = options_from(given(args), "--", preprocess=True).estimator
    kind = estimator_name(given(args))
    try:
        site = NodeConfig(node)
        if not site.label and not args.label and kind != "OneClassSVM":
            raise ValueError(
                f"{args.config} pins no label, so a run may choose any column. Add a "
                'line such as label = "outcome", or name the run\'s with --label.'
            )
        asked = {"label": args.label or "", "estimator": kind}
        if site.study.has_budget:
            asked["method"] = "private"
        show(f"Site {site.name!r}")
        _show_policy(site, node)
        if site.policy.identity_key:
            _show_roster(site)
        _show_table(site, asked)
        _show_ledger(site)
        show("\nMethods")
        for method, lines in verdicts(site, asked, estimator):
            show(f"  {method}: " + "\n    ".join(lines))
    except RefusalError as error:
        raise ValueError(
            f"{args.config}: the site refuses every run: {error}."
        ) from None


def _read(path: Path) -> dict[str, Any]:
    """Read node config as a SuperNode would."""
    try:
        content = path.read_bytes().decode()
        if content.startswith("\ufeff"):
            raise UnicodeError
        node = dict(_flattened(tomllib.loads(content)))
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise ValueError(
            f"{path} is not plain UTF-8 text, which Flower needs. Save it as UTF-8 "
            "without a byte order mark."
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and a "
            "path with backslashes single ones."
        ) from None
    for key, value in node.items():
        if not isinstance(value, str | int | float):
            raise ValueError(
                f"{path}: {key!r} is {value!r}, but Flower takes only text, numbers, "
                'true and false. Write a list as text with commas, such as "a, b".'
            )
    return node


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _show_policy(site: NodeConfig, node: Mapping[str, Any]) -> None:
    show("\nPolicy in force")
    rows = []
    for key, name in POLICY_KEYS.items():
        value = getattr(site.policy, name)
        text = str(value).lower() if isinstance(value, bool | None) else str(value)
        rows.append((key, text if key in node else f"{text} (default)"))
    rows.append(("label", site.label or "any that a run names (default)"))
    show_table(rows, "<<")
    for key in sorted(node.keys() - {*KEYS}):
        show(f"  warning: {key!r} is no key of flwr-svm, and has no effect here.")
    for key in ("ledger", "send-log", "model-path"):
        if key in node and not Path(str(node[key])).expanduser().parent.is_dir():
            show(f"  warning: the folder of {key} does not exist. Create it.")


def _show_roster(site: NodeConfig) -> None:
    assert site.policy.identity_key is not None
    identity = Identity(site.name, site.policy.identity_key, site.study)
    roster, needed = identity.roster, site.policy.max_colluding + 2
    show(f"\nRoster {roster.fingerprint}")
    show("  Compare this fingerprint with every other site, outside Flower.")
    show(f"  Its identity-key is the one listed for {site.name!r}.")
    for group, sites in roster.groups.items():
        lack = f" (too few for a total: it needs {needed})" * (0 < len(sites) < needed)
        show(f"  With {group} rows: {', '.join(sorted(sites)) or 'none'}{lack}")
    if record := identity.other_roster():
        show(
            "  warning: it has sent sums under another roster, and refuses to under "
            "this one: two totals would give away the sites in which they differ. To "
            f"accept that, delete {record}."
        )


def _show_table(site: NodeConfig, asked: Mapping[str, str]) -> None:
    reader = site.reader(asked, log=lambda line: None)
    if site.data_path is None:
        _, _, test = site.rows(asked, log=lambda line: None)
        show(f"\nTable {site.test_path}: {len(test[1]) if test else 0:,} test rows")
        return
    if site.checks_rows(asked):
        found = reader.examine(site.data_path)
        show(f"\nTable {site.data_path}: {len(found.table):,} rows")
        show_columns(found)
        if "an id" in found.left_out.values():
            show("  A run can ask for an id to be kept. To rule that out, drop it.")
        _, _, test = site.rows(asked, log=lambda line: None)
        if test:
            show(f"  Test rows: {len(test[1]):,}, whose counts and scores may leave.")
        return
    table, _ = reader.per_record_rows(site.data_path)
    kept = (site.rows(asked, log=lambda line: None)[0] or table).columns
    listed = [*site.study.categories]
    listed += site.study.bounds if isinstance(site.study.bounds, dict) else ()
    used = {table.spelling(name) for name in listed}
    rows = [("column", "read as"), (reader.label, "label")]
    for name in table.columns:
        kind = "used" if name in used else "left out (not in the study file)"
        kind = kind if listed else "used if a run lists it"
        rows.append((name, kind if name in kept else "left out (dropped)"))
    show(f"\nTable {site.data_path}: {len(table):,} rows")
    show_table(rows, "<<")


def _show_ledger(site: NodeConfig) -> None:
    policy = site.policy
    if policy.max_epsilon is None or policy.delta is None:
        show("\nLedger\n  None: the site has no privacy budget.")
        return
    path, cost = Path(str(policy.ledger)), spent(policy)
    left = affordable_cost(policy.max_epsilon, policy.delta) - cost
    left = epsilon_of(left, policy.delta) if left > 1e-12 else 0.0
    show(f"\nLedger {path}{'' if path.exists() else ' (not yet created)'}")
    show(
        f"  Spent: epsilon {epsilon_of(cost, policy.delta):.3g} of "
        f"{policy.max_epsilon:g}, at delta {policy.delta:g}. "
        f"One more run can have up to {left:.3g}."
    )
    if policy.identity_key:
        alone = Ledger(str(path), {}).spent(if_masks_fail=True) if cost else 0.0
        show(
            f"  If the masks had failed: epsilon {epsilon_of(alone, policy.delta):.3g}."
        )
    if policy.identity_key and site.study.epsilon and site.study.delta:
        n_honest = max(1, len(site.study.sites) - policy.max_colluding)
        run = affordable_cost(site.study.epsilon, site.study.delta)
        show(
            f"  A run of the study costs epsilon {epsilon_of(run, policy.delta):.3g}, "
            f"or {epsilon_of(run * n_honest, policy.delta):.3g} if the masks fail."
        )
