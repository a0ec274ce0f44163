"""What the benchmarks share."""

import re
import resource
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from flwr_svm import Privacy

sys.path.append(str(Path(__file__).parents[1] / "simulations"))
import tutorial_data  # noqa: F401


def load(folder, name, seed=0):
    """Return X, X_test, y, y_test: an 80/20 split, with text one-hot encoded.

    The folder holds NAME.csv.gz for each set, with the class in a column "label".
    """
    table = pd.read_csv(Path(folder, f"{name}.csv.gz"))
    y = table.pop("label").to_numpy()
    X = pd.get_dummies(table).to_numpy(float)
    return train_test_split(X, y, test_size=0.2, random_state=seed, stratify=y)


def heart(folder):
    """Return the hospitals' rows, their classes and sites; the smallest site is 0."""
    paths = sorted(Path(folder, "heart").glob("*.csv"))
    tables = sorted((pd.read_csv(path, na_values="?") for path in paths), key=len)
    table = pd.concat(tables)
    y = table.pop("label").to_numpy()
    sites = np.repeat(range(len(tables)), list(map(len, tables)))
    return table.fillna(table.median()).to_numpy(float), y, sites


def load_scaled(folder, name):
    """Return what `load` does, with all but the one-hot columns standardised."""
    X, T, y, truth = load(folder, name)
    is_one_hot = np.isin(X, (0, 1)).all(axis=0)
    mean = np.where(is_one_hot, 0, X.mean(axis=0))
    scale = np.where(is_one_hot, 1, X.std(axis=0))
    return (X - mean) / scale, (T - mean) / scale, y, truth


def public_facts(X, T, y):
    """Return epsilon 1, with each range rounded outward in place of public bounds."""
    both = np.vstack([X, T])
    low = both.min(axis=0)
    high = both.max(axis=0)
    unit = 10 ** np.floor(np.log10(np.where(high > low, high - low, 1)) - 0.5)
    low = np.floor(low / unit) * unit
    bounds = low, np.maximum(np.ceil(high / unit) * unit, low + unit)
    return Privacy(1.0, 1e-5, bounds, np.unique(y))


def peak_bytes():
    """Return the most memory that this process has held."""
    if sys.platform == "linux":  # Here ru_maxrss would include the parent's peak.
        status = Path("/proc/self/status").read_text()
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
