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
# `fit` cannot sort the kinds of empty cell, so it gets placeholders for them.
_EMPTY_CELLS = (None, pd.NA, np.nan)
_PLACEHOLDERS = ("\0", "\1", "\2")
_ONE_HOT = {"handle_unknown": "ignore", "sparse_output": False}


def column_transformer(features: Sequence[Feature]) -> ColumnTransformer:
    """Return a fitted transformer that encodes these columns as `Preprocessor` does."""
    # It is fitted to two rows at centre ± scale, which have that mean and deviation.
    cells: dict[str, Any] = {
        feature.name: [feature.centre - feature.scale, feature.centre + feature.scale]
        for feature in features
        if feature.categories is None
    }
    steps: list[tuple[str, Any, list[Any]]] = []
    if cells:
        numbers = make_pipeline(SimpleImputer(), StandardScaler())
        steps.append(("numbers", numbers, list(cells)))
    for place, feature in enumerate(features):
        if not feature.categories:
            continue
        if all(map(_CODE.fullmatch, set(feature.categories) - {MISSING})):
            encoder, code = _code_encoder(feature.categories)
            cells[feature.name] = np.full(2, code)
        else:
            encoder = _text_encoder(feature.categories)
            cells[feature.name] = np.full(2, feature.categories[0], object)
        steps.append((f"categories_{place}", make_pipeline(*encoder), [feature.name]))
    frame = pd.DataFrame(cells).reindex(columns=[feature.name for feature in features])
    places = {f"x{place}": place for place in range(len(features))}
    if list(frame.columns) == list(places):  # as `as_table` names an array's columns
        steps = [
            (key, step, [places[name] for name in names]) for key, step, names in steps
        ]
        frame = frame.to_numpy()
    transformer = ColumnTransformer(steps, sparse_threshold=0)
    for _, pipeline, _ in transformer.fit(frame).transformers_:
        if isinstance(pipeline, Pipeline) and isinstance(pipeline[0], OrdinalEncoder):
            pipeline[0].categories_[0][-len(_PLACEHOLDERS) :] = _EMPTY_CELLS
    return transformer


def _text_encoder(categories: Sequence[str]) -> list[Any]:
    """Return the steps for a column of text.

    ONNX imputes no NaN among strings, so empty cells get codes, which are then merged.
    """
    if MISSING not in categories:
        return [OneHotEncoder(categories=[np.array(categories, object)], **_ONE_HOT)]
    known = np.array([*categories, *_PLACEHOLDERS], object)
    merge = partial(
        SimpleImputer, strategy="constant", fill_value=float(categories.index(MISSING))
    )
    empty_codes = range(len(categories), len(known))
    return [
        OrdinalEncoder(
            categories=[known], handle_unknown="use_encoded_value", unknown_value=-1
        ),
        *(merge(missing_values=float(code)) for code in empty_codes),
        OneHotEncoder(categories=[np.arange(float(len(categories)))], **_ONE_HOT),
    ]


def _code_encoder(categories: Sequence[str]) -> tuple[list[Any], float]:
    """Return the steps for a column of numeric codes, and one of its codes."""
    special = {MISSING: _NO_CODE, "True": 1.0, "False": 0.0}
    codes = np.array([float(special.get(text, text)) for text in categories])
    # An encoder wants its numbers in order, but as text 10 comes before 2.
    runs = np.split(codes, np.flatnonzero(np.diff(codes) < 0) + 1)
    # The scaler changes nothing, but turns 3, 3.0 and "3" into one number.
    steps = [
        StandardScaler(with_mean=False, with_std=False),
        SimpleImputer(strategy="constant", fill_value=_NO_CODE),
        make_union(*(OneHotEncoder(categories=[run], **_ONE_HOT) for run in runs)),
    ]
    return steps, codes[0]
