"""Margins in single precision, against sums of differences in double precision."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import blobs
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from flwr_svm import FederatedSVC
from flwr_svm._svm import screening
from flwr_svm._svm.dual import DualModel
from flwr_svm._svm.params import Params
from flwr_svm._svm.refit import refit
from flwr_svm._svm.rows import WeightedRows, single_rows
from flwr_svm._svm.screening import estimate_margins, least_margins
from flwr_svm._svm.solver import solve
from flwr_svm._svm.violation_bounds import ModelStep, ViolationBounds
from flwr_svm._tasks import classification
from flwr_svm._utils.labels import Labels
from flwr_svm._utils.matrices import as_sparse, dense

pytestmark = pytest.mark.filterwarnings("error")

HOSTILE = {
    "plain": {},
    "many classes": {"n_classes": 9},
    "many vectors": {"n_vectors": 9000, "gamma": 1e-4},
    "huge C": {"C": 1e12},
    "tiny C": {"C": 1e-44},
    "large gamma": {"gamma": 100.0},
    "tiny gamma": {"gamma": 1e-60},
    "far from the origin": {"shift": 1e9},
    "far apart": {"gap": 60.0},
    "huge features": {"scale": 1e30, "gamma": 2e-61},
    "tiny features": {"scale": 1e-30, "gamma": 2e59},
    "wide": {"n_features": 2000, "gamma": 5e-4},
}


def problem(
    n_classes=2,
    n_vectors=700,
    n_features=5,
    C=1.0,
    gamma=0.2,
    shift=0.0,
    gap=0.0,
    scale=1.0,
):
    """Return a model with made-up coefficients, and rows near some of its vectors."""
    rng = np.random.default_rng(0)
    classes = np.arange(n_classes)
    codes = np.sort(np.arange(n_vectors) % n_classes)
    vectors = rng.normal(size=(n_vectors, n_features))
    vectors[::2, 0] += gap
    X = vectors[rng.integers(n_vectors, size=1100)]
    X += rng.normal(size=X.shape) * rng.choice([0, 0.01, 1], (len(X), 1))
    alpha = C * rng.choice([0, 0.1, 0.7, 1], (n_vectors, n_classes))
    alpha[np.arange(n_vectors), codes] = 0
    intercept = C * rng.normal(size=(n_classes, n_classes))
    svm = DualModel(
        Params.from_estimator(SVC(gamma=gamma)),
        classes,
        WeightedRows(scale * vectors + shift, Labels.of(codes), np.ones(n_vectors)),
        alpha,
        intercept - intercept.T,
    )
    y = Labels(rng.integers(n_classes, size=len(X)), classes)
    return svm, single_rows(scale * X + shift, y)


def true_margins(svm, rows):
    distances = cdist(dense(rows.X), dense(svm.rows.X), "sqeuclidean")
    kernel = np.exp(-svm.params.gamma * distances)
    masks = svm.rows.y.codes == svm.classes[:, None]
    sums = np.array([kernel[:, mask] @ svm.alpha[mask] for mask in masks])
    own = rows.y.codes
    index = np.arange(len(rows))
    margins = sums[own, index] - sums[:, index, own].T + svm.intercept[own]
    margins[index, own] = np.inf
    return margins


def assert_within_bounds(svm, rows):
    """Check the estimates, and return the bounds."""
    margins, errors = estimate_margins(svm, rows)
    truth = true_margins(svm, rows)
    is_own = np.isinf(truth)
    np.testing.assert_array_equal(np.isinf(margins), is_own)
    differences = np.subtract(margins, truth, where=~is_own, out=np.zeros_like(truth))
    double_rounding = 1e-13 * np.abs(svm.alpha).sum()
    assert (np.abs(differences).max(axis=1) <= errors + double_rounding).all()
    return errors


@pytest.fixture(params=[(np.exp, 1.0), (np.exp2, np.log(2))], ids=["exp", "exp2"])
def either_exponential(request, monkeypatch):
    monkeypatch.setattr(screening, "_POWER", request.param[0])
    monkeypatch.setattr(screening, "_LOG_BASE", request.param[1])


@pytest.mark.usefixtures("either_exponential")
@pytest.mark.parametrize("case", HOSTILE)
def test_the_bound_holds_even_where_it_is_too_wide_to_use(case, monkeypatch):
    monkeypatch.setattr(screening, "MAX_TYPICAL_ERROR", np.inf)
    assert assert_within_bounds(*problem(**HOSTILE[case])).all()


def test_the_exponential_is_as_accurate_as_the_bound_assumes():
    least = np.log(screening.MIN_KERNEL) / screening._LOG_BASE
    exponents = np.linspace(least, 0.1, 10**6, dtype=np.float32)
    truth = screening._POWER(exponents.astype(np.float64))
    errors = np.abs(screening._POWER(exponents) / truth - 1)
    assert errors.max() < screening.MAX_EXP_ULPS * np.finfo(np.float32).eps


def test_the_bound_is_narrow_on_a_plain_problem():
    assert assert_within_bounds(*problem()).max() < 0.01


@pytest.mark.parametrize(
    "changes", [{"C": 1e6}, {"C": 1e60}, {"gamma": 1e4}, {"gap": 1e3}], ids=str
)
def test_double_precision_serves_where_the_bound_is_useless(changes):
    svm, rows = problem(**changes)
    margins, errors = estimate_margins(svm, rows)
    np.testing.assert_array_equal(margins, svm.margins(rows))
    assert not errors.any()


@pytest.mark.usefixtures("either_exponential")
def test_remote_rows_are_computed_in_double_precision():
    svm, rows = problem()
    rows.X[:5, 0] = [30, 100, 1e4, 1e25, -1e100]
    errors = assert_within_bounds(svm, rows)
    assert np.flatnonzero(errors == 0).tolist() == [2, 3, 4]


def test_sparse_rows_are_screened_only_against_dense_vectors():
    svm, rows = problem()
    rows = replace(rows, X=as_sparse(rows.X * (rows.X > 0)))
    assert assert_within_bounds(svm, rows).all()
    svm = replace(svm, rows=replace(svm.rows, X=as_sparse(svm.rows.X)))
    assert not assert_within_bounds(svm, rows).any()


@pytest.mark.parametrize("n_classes", [2, 5])
def test_rows_a_hair_inside_the_margin_are_all_found(n_classes):
    svm, rows = problem(n_classes, C=10)
    truth = true_margins(svm, rows)
    threshold = 1 - svm.params.tol
    wanted = threshold + np.resize([-5, -1e-9, 1e-9, 5], len(rows))
    slacks = np.tile(truth.min(axis=1) - wanted, (n_classes, 1)).T
    least = least_margins(svm, rows, slacks)
    is_clear = np.abs(wanted - threshold) > 1
    np.testing.assert_allclose(least[~is_clear], wanted[~is_clear], rtol=0, atol=1e-10)
    np.testing.assert_array_equal(least < threshold, wanted < threshold)
    assert (least < wanted)[wanted > 2].all()


@pytest.mark.parametrize("n_classes", [2, 5])
def test_screening_changes_no_choice_of_a_site(n_classes, monkeypatch):
    X, y = blobs(900, n_classes, flip_y=0.02)
    fits = []
    for min_cells in (1, np.inf):
        monkeypatch.setattr(screening, "MIN_CELLS", min_cells)
        fits.append(FederatedSVC(SVC(C=10), n_sites=3, random_state=0).fit(X, y))
    assert fits[0].report_.rows_disclosed == fits[1].report_.rows_disclosed
    np.testing.assert_array_equal(fits[0].dual_coef_, fits[1].dual_coef_)


def ball_in_shell(n_rows):
    """Return classes that touch, most of whose rows lie far from the boundary."""
    X = np.random.default_rng(0).normal(size=(n_rows, 3))
    return X, np.digitize(np.linalg.norm(X, axis=1), [1.5])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_no_margin_moves_farther_than_a_refit_says(n_classes):
    X, y = blobs(2500, n_classes, flip_y=0.1)
    rows = WeightedRows(X, Labels.of(y), np.ones(len(y)))
    params = Params.from_estimator(SVC(C=10, gamma=0.3))
    earlier = solve(params, rows[:1450])
    solution = refit(params, rows[:1500], earlier)
    before = np.nan_to_num(earlier.svm.margins(rows), posinf=0)
    after = np.nan_to_num(solution.svm.margins(rows), posinf=0)
    assert 0 < np.abs(after - before).max() <= solution.distance


def test_bounds_are_forgotten_unless_the_model_follows_the_last():
    X = np.zeros((2, 1))
    memory = ViolationBounds()
    memory.after(ModelStep(1), X)[:] = -3, -1
    assert memory.after(ModelStep(2, 1, 0.5), X).tolist() == [-2.5, -0.5]
    assert memory.after(ModelStep(2, 1, 0.5), X).tolist() == [-2.5, -0.5]
    assert np.isinf(memory.after(ModelStep(4, 3, 0.5), X)).all()
    memory.after(ModelStep(4), X)[:] = -3, -1
    assert np.isinf(memory.after(ModelStep(4), X.copy())).all()


def test_skipping_far_rows_changes_no_choice_of_a_site(monkeypatch):
    X, y = ball_in_shell(30_000)
    n_scored = []

    def counting(svm, rows, slacks):
        n_scored[-1] += len(rows)
        return least_margins(svm, rows, slacks)

    def fit():
        n_scored.append(0)
        return FederatedSVC(SVC(C=3), n_sites=3, random_state=0).fit(X, y)

    monkeypatch.setattr(classification, "least_margins", counting)
    skipping = fit()
    monkeypatch.setattr(
        ViolationBounds, "after", lambda self, step, X: np.full(len(X), np.inf)
    )
    plain = fit()
    assert n_scored[0] < 0.9 * n_scored[1]
    assert skipping.report_.certified
    np.testing.assert_array_equal(skipping.dual_coef_, plain.dual_coef_)
