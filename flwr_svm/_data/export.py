"""The preprocessing as scikit-learn's own transformers, which ONNX can express."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from .preprocessor import Feature
from .table import MISSING

_CODE = re.compile(r"0|-?[1-9]\d{0,6}|True|False")
_NO_CODE = 2.0**24  # Single precision holds it, and every code lies below.


def column_transformer(features: Sequence[Feature]) -> ColumnTransformer:
    # Two rows at centre ± scale have just the mean and deviation wanted.
    cells: dict[str, Any] = {
        it.name: [it.centre - it.scale, it.centre + it.scale]
        for it in features
        if it.categories is None
    }
    steps = [("numbers", make_pipeline(SimpleImputer(), StandardScaler()), list(cells))]
    for place, it in enumerate(features):
        if it.categories:
            encoder, example = _encoder(it.categories)
            cells[it.name] = np.array(
                [example] * 2, object if isinstance(example, str) else float
            )
            steps.append((f"categories_{place}", encoder, [it.name]))
    frame = pd.DataFrame(cells).reindex(columns=[it.name for it in features])
    return ColumnTransformer([it for it in steps if it[2]], sparse_threshold=0).fit(
        frame
    )


def _encoder(categories: Sequence[str]) -> tuple[Any, Any]:
    """Return the steps for one column, and a value that they take."""
    options = {"handle_unknown": "ignore", "sparse_output": False}
    if not all(it == MISSING or _CODE.fullmatch(it) for it in categories):
        # An empty string counts as missing too, since ONNX has no NaN among strings.
        imputer = SimpleImputer(
            missing_values=pd.NA, strategy="constant", fill_value=MISSING
        )
        encoder = OneHotEncoder(categories=[np.array(categories, object)], **options)
        return make_pipeline(imputer, encoder), categories[0]
    special = {MISSING: _NO_CODE, "True": 1.0, "False": 0.0}
    codes = np.array([special[it] if it in special else float(it) for it in categories])
    # The scaler changes nothing, but turns 3, 3.0 and "3" into one number.
    steps = [
        StandardScaler(with_mean=False, with_std=False),
        SimpleImputer(strategy="constant", fill_value=_NO_CODE),
        OneHotEncoder(categories=[np.sort(codes)], **options),
    ]
    if (
        np.diff(codes) < 0
    ).any():  # The encoder wants them in order, but 10 comes before 2.
        places = np.sort(codes).searchsorted(codes).tolist()
        steps.append(ColumnTransformer([("order", "passthrough", places)]))
    return make_pipeline(*steps), codes[0]
