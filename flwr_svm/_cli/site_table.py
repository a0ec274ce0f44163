"""Showing a site's operator how its table is read, for `check` and `join`."""

from collections.abc import Mapping

from .._config.node import NodeConfig
from .._io.reader import Reader
from .._preprocessing.table import Table
from .._utils.text import printable
from .columns import show_columns, show_outside
from .terminal import show, show_table


def show_data(site: NodeConfig, run_config: Mapping[str, str]) -> None:
    """Print the size of the site's table, and how its columns are read."""
    reader = site.reader(run_config)
    if site.data_path is None:
        _, _, eval_set = site.rows(run_config)
        n_rows = len(eval_set[1]) if eval_set else 0
        show(f"\nTable {site.test_path}: {n_rows:,} test rows")
    elif site.checks_rows(run_config):
        examined = reader.examine(site.data_path)
        show(f"\nTable {site.data_path}: {len(examined.table):,} rows")
        show_columns(examined)
        show_outside(examined.table, site.study)
        is_invited = "invitation" in run_config  # Its server has no say in reading.
        if "an id" in examined.left_out.values() and not is_invited:
            show("  A run can ask for an id to be kept. To rule that out, drop it.")
        _, _, eval_set = site.rows(run_config)
        if eval_set:
            n_rows = len(eval_set[1])
            show(f"  Test rows: {n_rows:,}, whose counts and scores may leave.")
    else:
        _show_private_columns(site, run_config, reader)


def _show_private_columns(
    site: NodeConfig, run_config: Mapping[str, str], reader: Reader
) -> None:
    """Print which columns a private run uses. The study, not the data, types them."""
    assert site.data_path is not None
    table, _ = reader.per_record_rows(site.data_path, site.study.feature_names)
    X, _, _ = site.rows(run_config)
    kept = (X or table).columns
    listed = site.study.feature_names
    used = {table.spelling(name) for name in listed}
    rows = [("column", "read as"), (_shown(reader.label, table), "label")]
    for name in table.columns:
        if table.people and name == table.people.column:
            role = "each row's person"
        elif name not in kept:
            role = "left out (dropped)"
        elif not listed:
            role = "used if a run lists it"
        elif name in used:
            role = "used"
        else:
            role = "left out (not in the study file)"
        rows.append((_shown(name, table), role))
    show(f"\nTable {site.data_path}: {len(table):,} rows")
    show_table(rows)
    show_outside(table, site.study)
    if table.people is None:
        show("  Epsilon is for each row. If a person can have several, set group.")


def _shown(name: str, table: Table) -> str:
    return printable(name) + table.origin(name)
