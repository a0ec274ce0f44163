"""Reading checkpoints of formats 1 and 2. Nothing else knows of them.

All is carried over, but for an unfinished selection of landmarks or search by sums,
which start again. Their requests have other bytes now, so a site's ledger would not
know a private run's open step, and it counts as spent.
"""

import json
from dataclasses import fields, replace

import numpy as np

from .._algorithms.exact.method import ExactState
from .._algorithms.pool import Pool
from .._algorithms.pooling.method import PoolingState
from .._algorithms.pooling.reduction import Membership
from .._algorithms.private import method as private
from .._algorithms.private.queries import Projection
from .._algorithms.sums.bases import LandmarkBasis
from .._algorithms.sums.batch import Batch, Family, Member, ModelSpec
from .._algorithms.sums.feature_map import FeatureMap
from .._algorithms.sums.method import SumsState
from .._algorithms.sums.objective import Objective
from .._algorithms.sums.optimizer import Optimizer
from .._algorithms.sums.scaling import rescaled
from .._algorithms.sums.synthetic import SyntheticPoints, blind_points
from .._algorithms.tuning.by_exact import ExactSearchState, open_fits
from .._algorithms.tuning.by_sums import SumsSearchState
from .._algorithms.tuning.scoreboard import Candidate, Scoreboard
from .._federation.handshake import Handshake
from .._federation.sites import Sites
from .._metrics.calibration import N_FOLDS
from .._metrics.confusion import Confusion
from .._preprocessing.dense_statistics import left_out_notes
from .._preprocessing.preprocessor import read_preprocessor
from .._preprocessing.statistics import DataStatistics
from .._preprocessing.summary import Summary
from .._protocol.message import Message, section
from .._report.fields import Traffic
from .._svm.dual import DualModel
from .._svm.primal import PrimalModel, Scaling
from .._svm.rows import Rows
from .._utils.labels import LONG_LABEL
from .budget import LOST_STEP, Spending
from .history import History, Round, Steps
from .job import Job, Schema
from .program import State
from .roster import Roster, SavedRoster
from .saved import SavedRun


def upgrade(arrays: Message, job: Job) -> SavedRun:
    """Return what an older checkpoint holds, for a job of the same settings."""
    saved_roster = _roster(arrays)
    roster = Roster(job.run.sites.sizes_are_secret, needs_keys=False)
    roster.restore(saved_roster)
    history = _history(arrays)
    state = State(Schema(arrays["classes"], int(arrays["n_features"])))
    if "left_out" in arrays:
        state.notes = left_out_notes(arrays["left_out"])
    search = section(arrays, "search")
    method = section(arrays, "method")
    pool = Pool()
    spending = None
    if search:
        state.tuning = _search(search, job)
        pool = _pool(section(search, "pool"))
    if search and not search["is_finished"]:  # The method had been started too.
        return SavedRun(state, pool, saved_roster, history, spending)

    name = job.run.options.method
    is_over = bool(arrays["is_over"])
    if name == "exact" and method:
        pool = _pool(method)
        state.training = _exact(method)
    elif name == "pooling" and method:
        pool = _pool(section(method, "pool"))
        state.training = _pooling(method, is_over)
    elif name == "sums" and method:
        state.training = _sums(method, roster.sites, history.steps, is_over)
    elif name == "private":
        state.training = _private(method)
        spending = _spending(method, job)
    return SavedRun(state, pool, saved_roster, history, spending)


def _roster(arrays: Message) -> SavedRoster:
    saved = section(arrays, "roster")
    total = section(arrays, "total")
    handshakes = {
        site: _handshake(section(saved, str(index)), "class_totals" in total, arrays)
        for index, site in enumerate(saved["sites"].tolist())
    }
    summed = DataStatistics.from_message(total) if total else None
    return SavedRoster(
        handshakes, saved["latecomers"].tolist(), read_preprocessor(saved), summed
    )


def _handshake(saved: Message, is_total_weighted: bool, arrays: Message) -> Handshake:
    statistics = DataStatistics.from_message(saved)
    summary = Summary.from_json(str(saved["summary"])) if "summary" in saved else None
    names = [field.name for field in fields(Handshake) if field.name in saved]
    facts = {name: saved[name].tolist() for name in names if name != "summary"}
    has_long_labels = statistics.classes.itemsize > 4 * LONG_LABEL
    if has_long_labels and arrays["checkpoint_version"] == 1:
        facts["checksum"] = None  # That format had another one for such labels.
    counts_weightless = is_total_weighted or "class_totals" in saved
    return Handshake(statistics, summary, counts_weightless=counts_weightless, **facts)


def _history(arrays: Message) -> History:
    saved = section(arrays, "logbook")
    n_steps = int(arrays["n_steps"])
    by_site = dict.fromkeys(arrays["roster.sites"].tolist(), n_steps)
    if "steps_of" in arrays:
        by_site = json.loads(str(arrays["steps_of"]))
    history = History(
        steps=Steps(n_steps, {site: n for site, n in by_site.items() if n})
    )
    history.in_sums = json.loads(str(saved.get("in_sums", "{}")))
    for index, site in enumerate(saved["sites"].tolist()):
        history.disclosed[site] = saved[f"ids.{index}"]
    for index, page in enumerate(json.loads(str(saved["pages"]))):
        record = Round(
            page["stage"], {}, page["failures"], page["figures"], page.get("metrics")
        )
        for site, counts in page["traffic"]:
            record.traffic_of(site)._add(Traffic(**counts))
        scores = section(saved, f"scores.{index}")
        if scores:  # as format 1 has them
            record.metrics = Confusion.from_message(scores, scores["labels"]).scores()
        history.rounds.append(record)
    return history


def _pool(saved: Message) -> Pool:
    pool = Pool()
    for index, site in enumerate(saved["sites"].tolist() if saved else []):
        part = section(saved, str(index))
        pool.add(site, part["ids"], Rows.from_message(part))
    return pool


def _search(saved: Message, job: Job) -> SumsSearchState | ExactSearchState | None:
    names = saved["names"].tolist()
    candidates = []
    rows = zip(saved["cells"], saved["scores"], saved["pruned_in"], strict=True)
    for values, score, pruned_in in rows:
        cell = dict(zip(names, values.tolist(), strict=True))
        candidates.append(
            Candidate(cell, None if np.isnan(score) else float(score), int(pruned_in))
        )
    is_finished = bool(saved["is_finished"])
    board = Scoreboard(
        saved["classes"], candidates, 0, saved["absent"].tolist(), is_finished
    )
    if "numbers_sent" in saved:
        if not is_finished:
            return None
        return SumsSearchState(board, unscored=saved["unscored"])
    state = ExactSearchState(board, is_cut=bool(saved.get("is_cut")))
    if not is_finished:
        state.fits = open_fits(board, job.run.options.tune.cv)
        for index, site in enumerate(saved["pool.sites"].tolist()):
            state.folds[site] = saved[f"folds.{index}"]
            state.sizes[site] = saved["sizes"][index]
    return state


def _exact(saved: Message) -> ExactState:
    earlier = section(saved, "earlier")
    sites = saved["sites"].tolist()
    n_violators = dict(zip(sites, saved["violators"].tolist(), strict=True))
    model = DualModel.from_message(earlier) if earlier else None
    return ExactState(int(saved["round"]), n_violators, model)


def _pooling(saved: Message, is_over: bool) -> PoolingState:
    membership = Membership()
    if "places" in saved:
        members = np.array([saved["ids"], saved["places"]], np.int64)
        for site in np.unique(saved["sites"]).tolist():
            membership.by_site[site] = members[:, saved["sites"] == site]
    svm = section(saved, "machine")
    model = DualModel.from_message(svm) if svm else None
    vectors = Rows.from_message(saved)
    return PoolingState(
        vectors, membership, int(saved["pool_size"]), model, is_converged=is_over
    )


def _sums(
    saved: Message, sites: Sites, steps: Steps, is_over: bool
) -> SumsState | None:
    blank = PrimalModel.from_message(section(saved, "blank"))
    is_format_1 = "basis" in saved
    if section(saved, "survey"):
        steps.n_steps = 0
        steps.by_site = {}
        return None

    scaled = rescaled(sites.total.of_classes(blank.classes), blank.scaling)
    C = blank.params.C or 1.0
    objective = Objective(
        blank.params,
        blank.classes,
        blank.scaling,
        saved["class_weights"] / C,
        float(saved.get("width", 0)) or 1.0,
    )
    family = Family(FeatureMap(float(blank.params.gamma)))
    if len(blank.landmarks):
        family.feature_map = replace(family.feature_map, landmarks=blank.landmarks)
        if is_format_1:
            family.synthetic = blind_points(scaled, len(blank.landmarks))
        else:
            family.synthetic = SyntheticPoints(**section(saved, "stand_ins"))

    start = _weights(section(saved, "search"))
    if is_format_1:  # It kept its weights in another basis.
        start = saved["basis"] @ start
        if family.synthetic:
            start = LandmarkBasis(family.feature_map).weights(start)
    starts = {ModelSpec(C): start} | _held_out(section(saved, "riders"), sites, C)
    if family.synthetic is None:  # The linear kernel's columns are centred now.
        for weights in starts.values():
            weights[-1] += scaled.mean @ weights[:-1]
    # Those weights have a column for each class.
    contrasts = objective.loss.scores(np.eye(objective.loss.n_outputs))
    family.members = [
        Member(spec, Optimizer.at(weights @ contrasts.T), is_active=not is_over)
        for spec, weights in starts.items()
    ]
    batch = Batch(
        objective,
        scaled,
        n_folds=N_FOLDS if len(starts) > 1 else 0,
        families=[family],
        sites=saved["heard"].tolist(),
        n_steps=int(saved.get("n_gradients", 0)),
    )
    explained = float(saved["explained"]) if "explained" in saved else None
    return SumsState(batch, explained=explained)


def _held_out(saved: Message, sites: Sites, C: float) -> dict[ModelSpec, np.ndarray]:
    if not saved:
        return {}
    ranks = map(sites.rank, saved["left_out"].tolist())
    specs = [ModelSpec(C, site=rank) for rank in ranks]
    n_models = sum(key.endswith(".trial") for key in saved)
    specs = [ModelSpec(C, fold=fold) for fold in range(n_models - len(specs))] + specs
    return {spec: _weights(section(saved, str(n))) for n, spec in enumerate(specs)}


def _weights(saved: Message) -> np.ndarray:
    """Return an optimizer's best weights. The rest of it was for another loss."""
    return np.array(saved["best"] if saved["best"].any() else saved["trial"])


def _private(saved: Message) -> private.PrivateState:
    state = private.PrivateState(
        Scaling.from_message(saved),
        class_weights=saved["weights"] if len(saved["weights"]) else None,
        n_rows=float(saved["n"]),
        total_weight=float(saved["n_weighted"]),
        velocity=saved["velocity"] if len(saved["velocity"]) else None,
        rate=float(saved["rate"]),
        iterates=list(saved["iterates"]),
        sigmoids=saved.get("sigmoids"),
        notes=[note for note in saved["notes"].tolist() if note != LOST_STEP],
    )
    sent = section(saved, "broadcast")
    if sent:
        state.projection = Projection(
            sent["landmarks"], float(sent["gamma"]), sent["basis"]
        )
        size = int(sent["basis"].shape[1])
        state.gram_size = int(np.minimum(size, sent.get("n_leading", size)))
    return state


def _spending(saved: Message, job: Job) -> Spending:
    assert isinstance(job.method, private.Private)
    shares = {
        "centre": private.COUNTS_SHARE + private.CENTRE_SHARE,
        "spread": private.SPREAD_SHARE,
        "gram": private.GRAM_SHARE,
        "pull": job.method.gradient_share,
        "calibration": private.CALIBRATION_SHARE,
    }
    to_come = [shares[stage] for stage in saved["stages"].tolist()]
    return Spending(
        run=str(saved["run"]),
        mu_squared=float(saved["spent"].max(initial=0)),
        share_left=sum(to_come),
        open_share=to_come[0] if to_come else 0.0,
        budget_scale=float(saved.get("thrift", 1)),
        n_sites=int(saved.get("n_sites", 0)),
        is_repeatable=False,
    )
