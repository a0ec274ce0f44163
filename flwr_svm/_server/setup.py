"""Set-up: the sites shake hands, and the run agrees on columns and classes."""

from .._config.options import CV, MAX_SITES_LEFT_OUT, SITE_OUT
from .._federation.program import Program
from .._metrics.calibration import N_FOLDS
from .._preprocessing.class_spellings import check_test_labels, labels_like
from .._preprocessing.preprocessor import to_features
from .._preprocessing.table import Table, collected_notes
from .._utils.labels import Labels
from .._utils.typing import Array
from .audit import withholding_notes
from .breakdown import check_source, plan_breakdown
from .job import Job, Schema
from .summed_setup import sum_statistics

HANDSHAKE_ROUNDS = 2  # The second is only for sites that failed in the first.


def has_enough_sites(job: Job, n_rounds: int) -> bool:
    """Tell whether the run can begin after so many rounds of handshakes, or raise."""
    roster = job.roster
    if job.method is None:
        return _has_enough_to_score(job, n_rounds)
    has_failures = bool(roster.awaited - set(roster.nodes.values()))
    can_retry = has_failures and n_rounds < HANDSHAKE_ROUNDS
    is_minority = 2 * len(roster.nodes) <= len(roster.awaited)
    # Preprocessing is fixed once, so it should have every site's rows.
    wants_all = job.run.options.preprocess or job.keyring or not job.accept_failures
    if can_retry and (wants_all or is_minority):
        return False
    try:
        _check_sites(job)
    except ValueError as error:
        if can_retry:  # The sites that failed may break a tie, or supply what lacks.
            return False
        cause = str(error)
        if job.accept_failures and not roster.nodes:
            cause = "No site could take part."
        text = " ".join([cause, *withholding_notes(roster)])
        raise ValueError(text + roster.missing_text()) from None
    return True


def set_up(job: Job) -> Program[None]:
    """Agree on the model's schema, and check all that can be before any row travels."""
    state = job.state
    is_resumed = state.schema is not None
    if state.schema is None:
        if job.sums_statistics:
            yield from sum_statistics(job)
        state.schema = _agree(job)
    _prepare_test_rows(job, state.schema)
    clashes = [found.text for found in job.comparison.differences() if found.is_clash]
    if clashes and not is_resumed:
        raise ValueError("\n".join(clashes))
    check_options_against(job, state.schema)
    check_source(job)
    if job.calibrates or job.run.options.validation:
        _check_folds(job)


def check_options_against(job: Job, schema: Schema) -> None:
    """Refuse a `positive`, `subgroups` or `importance` that the model cannot have."""
    run = job.run
    classes = schema.classes
    positive = run.options.positive
    if (
        run.task.has_classes
        and positive is not None
        and run.positive_among(classes) is None
    ):
        raise ValueError(
            f"positive={positive!r} is none of the classes, {classes.tolist()[:20]}. "
            "Name one of them."
        )
    plan_breakdown(job, schema.n_features, len(classes))


def _has_enough_to_score(job: Job, n_rounds: int) -> bool:
    roster = job.roster
    if roster.missing and n_rounds < HANDSHAKE_ROUNDS:
        return False
    job.aggregation.check_sites()
    has_rows = any(handshake.has_test_rows for handshake in roster.handshakes.values())
    if not has_rows and not roster.sites.sizes_are_secret:
        raise ValueError(f"No site has rows to score.{roster.missing_text()}")
    return True


def _check_sites(job: Job) -> None:
    """Raise if these sites cannot train. A new run leaves out any that differ."""
    assert job.method is not None
    is_new = job.state.schema is None
    if is_new:
        job.history.latest.failures |= job.roster.vote()
    if job.roster.missing and not job.accept_failures:
        raise ValueError(
            "Some sites could not take part, and accept_failures=False needs all. "
            "Mend them, or set it to True."
        )
    job.aggregation.check_sites()
    if is_new and not job.sums_statistics:
        job.method.agree(job.run)


def _agree(job: Job) -> Schema:
    assert job.method is not None
    if job.search and job.roster.n_hooked:
        raise ValueError(
            "Tuning would send data without the noise of the sites' dp_hook. Train "
            "without one of the two."
        )
    if not job.run.sites.sizes_are_secret:
        job.roster.agree_on_columns(job.run.options.preprocess)
    try:
        statistics = job.method.agree(job.run)
    except ValueError as error:  # What set-up left out may be the cause.
        raise ValueError(" ".join([str(error), *job.state.notes])) from None
    return Schema(statistics.classes, statistics.n_features)


def _prepare_test_rows(job: Job, schema: Schema) -> None:
    preprocessor = job.run.sites.preprocessor
    for number, (X, y) in enumerate(job.eval_sets, start=1):
        if job.run.task.has_classes:
            y = _spelt_as(job, schema.classes, y, isinstance(X, Table))
        with collected_notes() as notes:
            features = to_features(X, preprocessor, schema.n_features, "eval_set")
        name = "the test rows" if len(job.eval_sets) == 1 else f"test file {number}"
        job.notes += [f"Of {name}: {note.safe}." for note in notes]
        job.test_rows[name] = features, y


def _spelt_as(job: Job, classes: Array, y: Labels, is_table: bool) -> Labels:
    if job.run.options.privacy or job.study.classes:  # as the sites do
        from .._preprocessing.cells import label_codes

        codes = label_codes(y.classes, classes)
        if (codes >= 0).all():
            y = Labels(codes[y.codes], classes)
    elif is_table:
        y = labels_like(y, classes)
    check_test_labels(y, classes)
    return y


def _check_folds(job: Job) -> None:
    """Refuse what could not be had after the training."""
    options = job.run.options
    sites = job.run.sites
    if job.roster.n_hooked:
        raise ValueError(
            "probability and validation would send the rows' scores without the noise "
            "of the sites' dp_hook. Train without them, or without the hook."
        )
    if sites.withholding_histograms.issuperset(sites.with_rows):
        raise ValueError(
            "probability and validation need histograms of the rows' scores, which a "
            "site with max_row_share sends only if it sets allow_sums too. None does."
        )
    withholding = [
        site
        for site, handshake in job.roster.handshakes.items()
        if handshake.n_withheld
    ]
    if withholding and job.run.task.has_classes:
        raise ValueError(
            f"The sites {sorted(withholding)} withheld classes of which they have "
            "fewer than min_class_rows rows, so probability and validation would be "
            "biased. Train with masks (secure_aggregation), under which that limit "
            "applies to a class's total, or lower min_class_rows at those sites."
        )
    small = sites.total.classes[sites.total.counts < N_FOLDS].tolist()
    if options.probability and small:
        raise ValueError(
            f"The classes {small} have under {N_FOLDS} rows over all sites, but "
            f"probabilities are fitted on {N_FOLDS} folds, which need one each. Merge "
            "or drop those classes, or train without probability."
        )
    n_sites = len(sites.statistics)
    if SITE_OUT in options.validation and n_sites > MAX_SITES_LEFT_OUT:
        raise ValueError(
            f"{SITE_OUT!r} takes at most {MAX_SITES_LEFT_OUT} sites; got {n_sites:,}. "
            f"Use {CV!r}, which also scores each site."
        )
