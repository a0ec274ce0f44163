"""Time and peak memory of reading and preprocessing a CSV file of 20 columns."""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from common import peak_bytes

from flwr_svm._io.reader import Reader
from flwr_svm._preprocessing.summary import Summary, agree


def write(path: Path, n_rows: int) -> None:
    """Write 16 columns of numbers in full precision, 3 of text, and a label."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 16))).add_prefix("x")
    frame.loc[::50, "x0"] = np.nan
    for name in ("a", "b", "c", "label"):
        frame[name] = rng.choice(["north", "east", "south", "west"], n_rows)
    frame.to_csv(path, index=False)


def prepare(path: Path) -> tuple[float, float]:
    start = time.process_time()
    table, _, _ = Reader().training_rows(path)
    summary = Summary.of(table, with_statistics=True)
    agree({"site": summary}, {"site": len(table)}, preprocess=True).transform(table)
    return time.process_time() - start, peak_bytes()


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


if __name__ == "__main__":
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for n_rows in (100_000, 1_000_000):
            in_new_process(write, Path(folder, "table.csv"), n_rows)
            seconds, peak = in_new_process(prepare, Path(folder, "table.csv"))
            results.append(seconds)
            print(f"{n_rows:9,} rows: {seconds:5.1f} CPU s, peak {peak / 1e6:,.0f} MB")
    print(f"Ten times the rows took {results[1] / results[0]:.1f} times as long.")
    sys.exit(peak >= 2e9)
