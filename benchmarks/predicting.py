"""CPU time of `flwr-svm predict` on a clean CSV file, beside `pandas.read_csv`."""

import os
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.svm import SVC

from flwr_svm import FederatedSVC
from flwr_svm._cli import main

N_ROWS = 300_000
MAX_RATIO = 4


def seconds(function, *args) -> float:
    times = []
    for _ in range(3):  # The first also pays for imports.
        start = time.process_time()
        function(*args)
        times.append(time.process_time() - start)
    return min(times)


def predict(model: Path, table: Path) -> None:
    with Path(os.devnull).open("w") as sink, redirect_stdout(sink):
        if main(["predict", str(model), str(table)]):
            sys.exit(1)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    ratios = []
    frame = pd.DataFrame(rng.normal(size=(N_ROWS, 20))).add_prefix("x")
    y = frame["x0"][:3000] + rng.normal(size=3000) > 0
    clf = FederatedSVC(SVC(kernel="linear"), preprocess=True).fit(frame[:3000], y)
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.npz")
        table = Path(folder, "table.csv")
        clf.model_.save(model)
        for n_digits, n_repeats in ((17, 1), (4, 1), (4, 10)):
            header, rows = frame.round(n_digits).to_csv(index=False).split("\n", 1)
            table.write_text(f"{header}\n{rows * n_repeats}")
            own = seconds(predict, model, table)
            floor = seconds(pd.read_csv, table)
            ratios.append(own / floor)
            print(
                f"{N_ROWS * n_repeats:9,} rows, {n_digits:2} decimals: {own:5.2f} s, "
                f"{ratios[-1]:.1f} times read_csv's {floor:.2f} s"
            )
    sys.exit(max(ratios) > MAX_RATIO)
