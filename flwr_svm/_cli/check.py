"""`flwr-svm check`: a site's dry run, which sends nothing and writes no file."""

import tomllib
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .._config.node import KEYS, POLICY_KEYS, NodeConfig
from .._config.settings import estimator_name, options_from
from .._config.study import as_toml_text
from .._privacy.accounting import affordable_cost, epsilon_of
from .._privacy.ledger import recorded_cost
from .._protocol.message import RefusalError
from .._secagg.identity import Identity
from .._secagg.keys import MIN_HONEST_SITES
from .dry_run import verdicts
from .site_table import show_data
from .terminal import show, show_table, typed_options

_NEGLIGIBLE_COST = 1e-12  # what rounding leaves of a budget that is spent


def run(args: Namespace) -> None:
    """Print a site's policy, table and ledger, and its answer to each method."""
    node = _read_node_config(args.config)
    options = typed_options(args)
    estimator = options_from(options, "--", preprocess=True).estimator
    kind = estimator_name(options)
    try:
        site = NodeConfig(node)
        if not site.label and not args.label and kind != "OneClassSVM":
            raise ValueError(
                f"{args.config} pins no label, so a run may choose any column. Add a "
                'line such as label = "outcome", or name the run\'s with --label.'
            )
        run_config = {"label": args.label or "", "estimator": kind}
        if site.study.has_budget:
            run_config["method"] = "private"
        show(f"Site {site.name!r}")
        _show_policy(site, node)
        if site.policy.identity_key:
            _show_roster(site)
        show_data(site, run_config)
        _show_ledger(site)
        show("\nMethods")
        for method, lines in verdicts(site, run_config, estimator):
            show(f"  {method}: " + "\n    ".join(lines))
    except RefusalError as error:
        raise ValueError(
            f"{args.config}: the site refuses every run: {error}."
        ) from None


def _read_node_config(path: Path) -> dict[str, Any]:
    """Read node config as a SuperNode would."""
    try:
        content = path.read_bytes().decode()
        if content.startswith("\ufeff"):
            raise UnicodeError
        node = dict(_flatten(tomllib.loads(content)))
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise ValueError(
            f"{path} is not plain UTF-8 text, which Flower needs. Save it as UTF-8 "
            "without a byte order mark."
        ) from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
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


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the values of nested tables, under keys that are joined by dots."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _show_policy(site: NodeConfig, node: Mapping[str, Any]) -> None:
    show("\nPolicy in force")
    rows = []
    for key, name in POLICY_KEYS.items():
        value = getattr(site.policy, name)
        text = "none" if value is None else as_toml_text(value)
        rows.append((key, text if key in node else f"{text} (default)"))
    rows.append(("label", site.label or "any that a run names (default)"))
    show_table(rows)
    for key in sorted(node.keys() - set(KEYS)):
        show(f"  warning: {key!r} is no key of flwr-svm, and has no effect here.")
    for key in ("ledger", "send-log", "model-path"):
        if key in node and not Path(str(node[key])).expanduser().parent.is_dir():
            show(f"  warning: the folder of {key} does not exist. Create it.")


def _show_roster(site: NodeConfig) -> None:
    assert site.policy.identity_key is not None
    identity = Identity(site.name, site.policy.identity_key, site.study)
    roster = identity.roster
    n_needed = site.policy.max_colluding + MIN_HONEST_SITES
    show(f"\nRoster {roster.fingerprint}")
    show("  Compare this fingerprint with every other site, outside Flower.")
    show(f"  Its identity-key is the one listed for {site.name!r}.")
    for group, sites in roster.groups.items():
        line = f"  With {group} rows: {', '.join(sorted(sites)) or 'none'}"
        if 0 < len(sites) < n_needed:
            line += f" (too few for a total: it needs {n_needed})"
        show(line)
    record = identity.other_roster()
    if record:
        show(
            "  warning: it has sent sums under another roster, and refuses to under "
            "this one: two totals would give away the sites in which they differ. To "
            f"accept that, delete {record}."
        )


def _show_ledger(site: NodeConfig) -> None:
    """Print what the site has spent, and what it has left, as values of epsilon."""
    policy = site.policy
    if policy.max_epsilon is None or policy.delta is None:
        show("\nLedger\n  None: the site has no privacy budget.")
        return
    delta = policy.delta
    path = Path(str(policy.ledger))
    cost = recorded_cost(path)
    remaining = affordable_cost(policy.max_epsilon, delta) - cost
    if remaining <= _NEGLIGIBLE_COST:
        remaining = 0.0
    state = "" if path.exists() else " (not yet created)"
    show(f"\nLedger {path}{state}")
    show(
        f"  Spent: epsilon {epsilon_of(cost, delta):.3g} of {policy.max_epsilon:g}, at "
        f"delta {delta:g}. One more run can have up to "
        f"{epsilon_of(remaining, delta):.3g}."
    )
    if not policy.identity_key:
        return
    unmasked = recorded_cost(path, if_masks_fail=True)
    show(f"  If the masks had failed: epsilon {epsilon_of(unmasked, delta):.3g}.")
    if site.study.epsilon and site.study.delta:
        n_honest = max(1, len(site.study.sites) - policy.max_colluding)
        run_cost = affordable_cost(site.study.epsilon, site.study.delta)
        show(
            f"  A run of the study costs epsilon {epsilon_of(run_cost, delta):.3g}, "
            f"or {epsilon_of(run_cost * n_honest, delta):.3g} if the masks fail."
        )
