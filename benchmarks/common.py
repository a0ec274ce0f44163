"""What the benchmarks share."""

import resource
import sys
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler


def load(folder, name, seed=0):
    """Return X, X_test, y, y_test: an 80/20 split, with text one-hot encoded.

    The folder holds NAME.csv.gz for each set, with the class in a column "label".
    """
    table = pd.read_csv(Path(folder, f"{name}.csv.gz"))
    y = table.pop("label").to_numpy()
    X = pd.get_dummies(table).to_numpy(float)
    return train_test_split(X, y, test_size=0.2, random_state=seed, stratify=y)


def load_scaled(folder, name):
    """The same, standardised."""
    X, T, y, truth = load(folder, name)
    scaler = StandardScaler().fit(X)
    return scaler.transform(X), scaler.transform(T), y, truth


def peak_bytes():
    """Return the most memory that this process has held."""
    usage = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return usage if sys.platform == "darwin" else 1024 * usage
