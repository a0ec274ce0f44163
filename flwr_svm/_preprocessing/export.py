"""The preprocessing as scikit-learn's own transformers, which ONNX can express."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from .preprocessor import Feature
from .table import MISSING

_CODE = re.compile(r"0|-?[1-9]\d{0,6}|True|False")
_NO_CODE = 2.0**24  # Single precision holds it, and every code lies below.
_ONE_HOT = {"handle_unknown": "ignore", "sparse_output": False}


def column_transformer(features: Sequence[Feature]) -> ColumnTransformer:
    # Two rows at centre ± scale have just the mean and deviation wanted.
    cells: dict[str, Any] = {
        it.name: [it.centre - it.scale, it.centre + it.scale]
        for it in features
        if it.categories is None
    }
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    steps: list[tuple[str, Any, list[Any]]] = [("numbers", numbers, list(cells))]
    for place, it in enumerate(features):
        if it.categories:
            is_coded = all(c == MISSING or _CODE.fullmatch(c) for c in it.categories)
            encoder, example = (_of_codes if is_coded else _of_text)(it.categories)
            cells[it.name] = np.array([example] * 2, float if is_coded else object)
            steps.append((f"categories_{place}", make_pipeline(*encoder), [it.name]))
    frame = pd.DataFrame(cells).reindex(columns=[it.name for it in features])
    steps = [step for step in steps if step[2]]
    places = {f"x{place}": place for place in range(len(features))}
    if list(frame.columns) == list(places):  # These names stand in for an array's.
        steps = [(key, step, [places[n] for n in names]) for key, step, names in steps]
        frame = frame.to_numpy()
    transformer = ColumnTransformer(steps, sparse_threshold=0)
    for _, pipeline, _ in transformer.fit(frame).transformers_:
        if isinstance(pipeline, Pipeline) and isinstance(pipeline[0], OrdinalEncoder):
            # `fit` cannot sort these, and so was given three stand-ins.
            pipeline[0].categories_[0][-3:] = None, pd.NA, np.nan
    return transformer


def _of_text(categories: Sequence[str]) -> tuple[list[Any], str]:
    """Return the steps for one column, and a value that they take.

    ONNX imputes no NaN among strings, so empty cells get codes, which are then merged.
    """
    if MISSING not in categories:
        known = np.array(categories, object)
        return [OneHotEncoder(categories=[known], **_ONE_HOT)], categories[0]
    n, known = len(categories), np.array([*categories, "\0", "\1", "\2"], object)
    merge = partial(
        SimpleImputer, strategy="constant", fill_value=float(categories.index(MISSING))
    )
    steps = [
        OrdinalEncoder(
            categories=[known], handle_unknown="use_encoded_value", unknown_value=-1
        ),
        *(merge(missing_values=float(code)) for code in range(n, len(known))),
        OneHotEncoder(categories=[np.arange(float(n))], **_ONE_HOT),
    ]
    return steps, categories[0]


def _of_codes(categories: Sequence[str]) -> tuple[list[Any], float]:
    special = {MISSING: _NO_CODE, "True": 1.0, "False": 0.0}
    codes = np.array([special[it] if it in special else float(it) for it in categories])
    # An encoder wants its numbers in order, but as text 10 comes before 2.
    runs = np.split(codes, np.flatnonzero(np.diff(codes) < 0) + 1)
    # The scaler changes nothing, but turns 3, 3.0 and "3" into one number.
    steps = [
        StandardScaler(with_mean=False, with_std=False),
        SimpleImputer(strategy="constant", fill_value=_NO_CODE),
        make_union(*(OneHotEncoder(categories=[it], **_ONE_HOT) for it in runs)),
    ]
    return steps, codes[0]
