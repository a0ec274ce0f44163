"""Fitted attributes, a model in scikit-learn's tools, and its export."""

import pickletools
from functools import partial
from pickle import dumps

import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from onnxruntime import InferenceSession
from skl2onnx import convert_sklearn, to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import (
    DecisionBoundaryDisplay,
    partial_dependence,
    permutation_importance,
)
from sklearn.metrics import PredictionErrorDisplay, RocCurveDisplay
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

from flwr_svm import (
    FederatedOneClassSVM,
    FederatedSVC,
    FederatedSVR,
    Privacy,
    load_model,
)

SCALED_SVR = TransformedTargetRegressor(SVR(tol=1e-6), transformer=StandardScaler())


def patients(n_rows=300, n_classes=2):
    X, y = blobs(n_rows, n_classes)
    frame = pd.DataFrame(X).add_prefix("x")
    wards = np.array(["north", "south", "east"])
    frame["ward"] = wards[np.digitize(X[:, 0] + y, [0, 1])]
    frame.loc[::9, "x1"] = np.nan
    return frame, y


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (FederatedSVC(SVC(kernel="linear")), 2),
        (FederatedSVC(SVC(kernel="linear", class_weight="balanced")), 4),
        (FederatedSVC(NuSVC()), 3),
        (FederatedSVR(SVR(kernel="linear")), 2),
        (FederatedSVR(NuSVR()), 2),
        (FederatedOneClassSVM(OneClassSVM(nu=0.2)), 2),
    ],
    ids=repr,
)
def test_attributes_have_the_shapes_and_signs_of_a_central_fit(
    model, n_classes, tmp_path
):
    X, y = blobs(200, n_classes)
    model = clone(model).set_params(estimator__tol=1e-8, random_state=0).fit(X, y)
    central = clone(model.estimator).fit(X, y)
    model.model_.save(tmp_path / "model.npz")
    loaded = load_model(tmp_path / "model.npz")
    np.testing.assert_array_equal(model.support_, central.support_)
    np.testing.assert_array_equal(model.support_vectors_, central.support_vectors_)
    np.testing.assert_allclose(
        model.dual_coef_, central.dual_coef_, rtol=2e-3, atol=2e-3
    )
    for fitted in (model, loaded):
        assert np.shape(fitted.n_iter_) == np.shape(central.n_iter_)
        assert fitted.dual_coef_.shape == central.dual_coef_.shape
        for name in (
            "coef_",
            "intercept_",
            "n_support_",
            "class_weight_",
            "offset_",
            "classes_",
        ):
            assert hasattr(fitted, name) == hasattr(central, name), name
            if hasattr(fitted, name):
                np.testing.assert_allclose(
                    getattr(fitted, name),
                    getattr(central, name),
                    atol=1e-3,
                    strict=True,
                )


def test_equal_rows_share_their_vector():
    X, y = blobs(100)
    X = np.vstack([X, X])
    y = np.tile(y, 2)
    clf = FederatedSVC(SVC(kernel="linear", tol=1e-8)).fit(X, y)
    np.testing.assert_array_equal(X[clf.support_], clf.support_vectors_)
    np.testing.assert_allclose(
        clf.dual_coef_ @ clf.support_vectors_, clf.model_.coef_, atol=1e-9
    )
    assert np.abs(clf.dual_coef_).max() == pytest.approx(1)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_weights_of_a_model_from_sums_give_its_values(n_classes):
    X, y = blobs(300, n_classes)
    X = 100 + X * [1, 10, 0.1, 3]
    svc = SVC(kernel="linear", decision_function_shape="ovo")
    clf = FederatedSVC(svc, method="sums").fit(X, y)
    np.testing.assert_allclose(
        (X @ clf.coef_.T + clf.intercept_).squeeze(),
        clf.decision_function(X),
        atol=1e-8,
    )
    assert not hasattr(clf, "support_")
    assert not hasattr(clf, "dual_coef_")


def test_features_are_selected_as_centrally():
    X, y = blobs(200)
    svc = SVC(kernel="linear", tol=1e-6)
    for selector in (partial(RFE, n_features_to_select=2), SelectFromModel):
        federated = selector(FederatedSVC(svc)).fit(X, y).get_support()
        central = selector(svc).fit(X, y).get_support()
        assert federated.tolist() == central.tolist()


def test_the_report_names_the_weights(tmp_path):
    frame, y = patients()
    clf = FederatedSVC(SVC(kernel="linear"), preprocess=True).fit(
        frame, np.array(["ill", "well"])[y]
    )
    names = ["x0", "x1", "x2", "x3", "ward = east", "ward = north", "ward = south"]
    assert clf.report_.weights == {
        "well against ill": pytest.approx(dict(zip(names, clf.coef_[0], strict=True)))
    }
    clf.report_.save_html(tmp_path / "report.html")
    assert "ward = north" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_model_works_in_the_tools_for_fitted_estimators():
    X, y = blobs(200)
    svc = SVC(tol=1e-6)
    model = FederatedSVC(svc).fit(X, y).model_
    central = svc.fit(X, y)
    for tool in (
        lambda fitted: fitted.score(X, y),
        lambda fitted: (
            permutation_importance(fitted, X, y, random_state=0).importances_mean
        ),
        lambda fitted: RocCurveDisplay.from_estimator(fitted, X, y).roc_auc,
        lambda fitted: (
            CalibratedClassifierCV(FrozenEstimator(fitted)).fit(X, y).predict_proba(X)
        ),
        lambda fitted: partial_dependence(fitted, X, [0], grid_resolution=5).average,
    ):
        np.testing.assert_allclose(tool(model), tool(central), atol=1e-3)
    model = FederatedSVR().fit(X, X[:, 0]).model_
    display = PredictionErrorDisplay.from_estimator(model, X, X[:, 0])
    assert display.y_pred.shape == (200,)
    model = FederatedOneClassSVM().fit(X[:, :2]).model_
    assert DecisionBoundaryDisplay.from_estimator(model, X[:, :2]).response.max() > 0
    with pytest.raises(TypeError, match="FrozenEstimator"):
        model.fit(X, y)


BOUNDS = {f"x{column}": (-2, 2) for column in range(4)}
PRIVACY = Privacy(20, 1e-5, BOUNDS, [0, 1, 2], {"ward": ["north", "south", "east"]})


@pytest.mark.parametrize(
    "model",
    [
        FederatedSVC(SVC(tol=1e-6), probability=True),
        FederatedSVC(method="sums", probability=True),
        FederatedSVC(SVC(kernel="linear"), method="sums"),
        FederatedSVC(method="private", privacy=PRIVACY),
        FederatedSVR(SCALED_SVR),
        FederatedSVR(SCALED_SVR, method="sums"),
        FederatedOneClassSVM(OneClassSVM(tol=1e-6)),
        FederatedOneClassSVM(method="sums"),
    ],
    ids=lambda model: f"{type(model).__name__}-{model.method}",
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_export_gives_the_values_without_this_package(model, n_classes):
    frame, y = patients(n_classes=n_classes)
    if isinstance(model, FederatedSVR):
        y = 100 * y
    model = clone(model).set_params(preprocess=True).fit(frame, y).model_
    exported = model.to_sklearn()
    methods = ("predict_proba", "decision_function", "predict")
    method = next(name for name in methods if hasattr(model, name))
    np.testing.assert_allclose(
        getattr(exported, method)(frame), getattr(model, method)(frame), atol=2e-3
    )
    assert not any(
        "flwr" in str(argument)
        for _, argument, _ in pickletools.genops(dumps(exported))
    )


@pytest.mark.parametrize(
    "model", [FederatedSVC(), FederatedSVR(SCALED_SVR)], ids=["SVC", "SVR"]
)
@pytest.mark.filterwarnings("ignore:Attribute `prob._` was deprecated")  # by skl2onnx
def test_onnxruntime_predicts_as_the_model_does(model):
    frame, y = patients(n_classes=3)
    frame.loc[::7, "ward"] = ""
    frame["code"] = np.array([2, 10, np.nan])[np.arange(300) % 3]
    frame["code"] = frame["code"].astype("category")
    frame["sex"] = np.where(frame.x2 > 0, "f", "m")
    estimator = clone(model).set_params(preprocess=True, random_state=0)
    model = estimator.fit(frame, 10 * y).model_
    inputs = {}
    input_types = []
    for name in frame:
        if name in ("ward", "sex"):
            inputs[name] = frame[[name]].to_numpy(object)
            input_types.append((name, StringTensorType([None, 1])))
        else:
            inputs[name] = frame[[name]].to_numpy(np.float32)
            input_types.append((name, FloatTensorType([None, 1])))
    graph = convert_sklearn(model.to_sklearn(), initial_types=input_types)
    session = InferenceSession(graph.SerializeToString())
    np.testing.assert_allclose(
        session.run(None, inputs)[0].ravel(), model.predict(frame), atol=1e-2
    )


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("blank", [None, np.nan, pd.NA], ids=str)
@pytest.mark.parametrize("was_seen", [False, True])
@pytest.mark.filterwarnings("ignore:X. 30 row.s. have a category")
def test_the_export_takes_each_kind_of_empty_cell(was_seen, blank, dtype):
    frame, y = patients(120)
    wards = [blank if i % 4 == 0 else ward for i, ward in enumerate(frame.ward)]
    gaps = frame.assign(ward=pd.Series(wards, dtype=dtype))
    clf = FederatedSVC(SVC(tol=1e-6), preprocess=True, n_sites=2)
    model = clf.fit(gaps if was_seen else frame, y).model_
    np.testing.assert_allclose(
        model.to_sklearn().decision_function(gaps),
        model.decision_function(gaps),
        atol=1e-3,
    )


@pytest.mark.filterwarnings("ignore:Attribute `prob[AB]_`")  # skl2onnx reads them.
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("preprocess", [False, True])
@pytest.mark.parametrize("method", ["exact", "sums"])
def test_probabilities_of_an_array_reach_onnx(n_classes, preprocess, method):
    X, y = blobs(200, n_classes)
    estimator = SVC(kernel="rbf" if method == "exact" else "linear")
    options = {"method": method, "preprocess": preprocess, "random_state": 0}
    clf = FederatedSVC(estimator, probability=True, **options).fit(X, y)
    exported = clf.model_.to_sklearn()
    rows = X.astype(np.float32)
    session = InferenceSession(to_onnx(exported, rows[:1]).SerializeToString())
    in_onnx = pd.DataFrame(session.run(None, {"X": rows})[1]).to_numpy()
    for found in (exported.predict_proba(X), in_onnx):
        np.testing.assert_allclose(found, clf.predict_proba(X), atol=0.005)
