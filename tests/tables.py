"""A small made-up table, and the scikit-learn pipeline to compare with."""

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC


def patients(n=60, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(20, 90, n),
            "dose": rng.normal(5, 2, n).round(2),
            "ward": rng.choice(["north", "south, old", "Zürich"], n),
            "smoker": rng.random(n) < 0.4,
        }
    )
    risk = frame["age"] / 30 + frame["dose"] / 2 + (frame["ward"] == "north")
    frame["outcome"] = (risk + rng.normal(0, 0.5, n) > 4.6).astype(int)
    frame.loc[3::11, "dose"] = frame.loc[5::13, "ward"] = np.nan
    return frame


def central_pipeline(**options):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = ColumnTransformer(
        [
            ("numbers", numbers, make_column_selector(dtype_include="number")),
            ("text", encoder, make_column_selector(dtype_exclude="number")),
        ]
    )
    return make_pipeline(columns, SVC(**options))
