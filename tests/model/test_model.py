"""Prediction against scikit-learn's, and the model file."""

import os
import tracemalloc

import numpy as np
import pytest
from helpers import FORMATS, assert_same_model, blobs
from sklearn.datasets import load_iris
from sklearn.svm import SVC

from flwr_svm import FederatedSVC, Model, load_model
from flwr_svm._svm import kernels
from flwr_svm._svm.params import Params
from flwr_svm._svm.rows import single_rows
from flwr_svm._svm.solver import as_given, solve
from flwr_svm._utils.labels import Labels


def model_of(estimator, X, y):
    params = Params.from_estimator(estimator)
    return Model(solve(*as_given(params, single_rows(X, Labels.of(y)))).svm)


@pytest.fixture
def saved(tmp_path):
    X, y = blobs(60, 3)
    model_of(SVC(), X, y).save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize(
    "options", [{}, {"decision_function_shape": "ovo"}, {"break_ties": True}], ids=str
)
def test_values_shapes_and_signs_are_scikit_learns(
    kernel, n_classes, options, monkeypatch, tmp_path
):
    monkeypatch.setattr(kernels, "BLOCK_CELLS", 3000)
    X, y = blobs(200, n_classes, flip_y=0.3)
    estimator = SVC(kernel=kernel, coef0=0.5, **options)
    model_of(estimator, X, y).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    X_test, _ = blobs(1000, seed=1)
    assert_same_model(model, estimator.fit(X, y), X_test, atol=1e-9)
    assert np.array_equal(model.predict(X_test), estimator.predict(X_test))
    assert np.array_equal(model.support_vectors_, estimator.support_vectors_)


def test_rbf_is_accurate_far_from_the_origin():
    X, y = blobs()
    far = X + 1e5
    expected = SVC().fit(far - 1e5, y).decision_function(far - 1e5)
    assert model_of(SVC(), far, y).decision_function(far) == pytest.approx(expected)


def test_prediction_holds_no_full_kernel_matrix():
    model = model_of(SVC(), *blobs(1000, flip_y=1))
    X = np.zeros((50_000, 4))
    tracemalloc.start()
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(X) * len(model.support_vectors_) / 20


def test_to_sklearn_is_a_whole_estimator():
    X, y = blobs(300, 3)
    exported = FederatedSVC(SVC(C=3, tol=1e-6)).fit(X, y).model_.to_sklearn()
    assert type(exported) is SVC
    assert exported.C == 3
    assert exported.tol == 1e-6
    assert np.array_equal(exported.n_support_, SVC(C=3, tol=1e-6).fit(X, y).n_support_)


def test_wrong_feature_count(saved):
    with pytest.raises(ValueError, match="has 3 features, but must have the 4"):
        load_model(saved).predict(np.ones((2, 3)))


def test_format_1_still_opens():
    iris = load_iris()
    central = SVC(C=10, tol=1e-6).fit(iris.data, iris.target_names[iris.target])
    model = load_model(FORMATS / "model-1.npz")
    assert model.classes_.tolist() == ["setosa", "versicolor", "virginica"]
    assert_same_model(model, central, iris.data)
    assert_same_model(model.to_sklearn(), central, iris.data)


def test_a_file_cut_anywhere_is_refused(saved):
    content = saved.read_bytes()
    for length in range(0, len(content), 97):
        saved.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"model\.npz is cut short.*Copy it again"):
            load_model(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, r"model\.npz has model format 99.*Upgrade"),
        ({"alpha": np.ones((2, 2))}, "damaged"),
        ({"params": '{"C": 1}'}, "damaged"),
        ({"labels": np.array([print], dtype=object)}, "damaged"),
    ],
)
def test_altered_files_are_refused(saved, change, message):
    with np.load(saved) as archive:
        arrays = dict(archive)
    np.savez(saved, **arrays | change)
    with pytest.raises(ValueError, match=message):
        load_model(saved)


def test_a_failed_write_leaves_the_old_file(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        model_of(SVC(), *blobs()).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_saving_again_keeps_the_files_permissions(saved):
    saved.chmod(0o600)
    load_model(saved).save(saved)
    assert saved.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("method", "mode"), [("sums", 0o640), ("exact", 0o600)])
def test_only_a_model_without_rows_stays_readable_by_others(saved, method, mode):
    saved.chmod(0o640)
    FederatedSVC(SVC(kernel="linear"), method=method).fit(*blobs()).model_.save(saved)
    assert saved.stat().st_mode & 0o777 == mode
