"""Loading the public data sets that the benchmarks share.

A folder holds NAME.csv.gz for each, with the class in a column "label".
"""

from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split


def load(folder, name, seed=0):
    """Return X, X_test, y, y_test: an 80/20 split, with text one-hot encoded."""
    table = pd.read_csv(Path(folder, f"{name}.csv.gz"))
    y = table.pop("label").to_numpy()
    X = pd.get_dummies(table).to_numpy(float)
    return train_test_split(X, y, test_size=0.2, random_state=seed, stratify=y)
