"""A small made-up export, and ways to read one back."""

import numpy as np
import pandas as pd

from flwr_svm._io.reader import Reader
from flwr_svm._preprocessing.summary import Summary, agree
from flwr_svm._preprocessing.table import Categories

PULSE = [61, 88, 72, 95, 66, 79, 58, 91, 70, 84, 63, 77]
MASS = [70.5, 82.25, 64.0, 91.5, 58.75, 77.0, 69.5, 88.0, 73.25, 95.5, 61.0, 80.5]
COLUMNS = {"pulse": PULSE, "mass": MASS, "unit": ["east", "west", "roof"] * 4}
LABELS = ["home", "stay"] * 6
FRAME = pd.DataFrame(COLUMNS | {"label": LABELS})
CSV = FRAME.to_csv(index=False)


def save(folder, content, name="site.csv"):
    (folder / name).write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return folder / name


def with_column(name, cells):
    return FRAME.assign(**{name: (list(cells) * 12)[:12]}).to_csv(index=False)


def values(table):
    """Return typed columns as lists, with None where a cell is missing."""
    return {
        name: [column.names[code] or None for code in column.codes]
        if isinstance(column, Categories)
        else [None if np.isnan(number) else number for number in column.tolist()]
        for name, column in table.columns.items()
    }


def read(path, **options):
    """Return a file's columns, its labels, and its notes as one text."""
    table, y, _ = Reader(**options).training_rows(path)
    return values(table), y.tolist(), "\n".join(note.text for note in table.notes)


def fitted(*paths, **options):
    """Return the preprocessor that these sites agree on, by way of their messages."""
    tables = {file.name: Reader(**options).training_rows(file)[0] for file in paths}
    sizes = {site: len(table) for site, table in tables.items()}
    summaries = {
        site: Summary.from_json(Summary.of(table, True).to_json())
        for site, table in tables.items()
    }
    preprocessor = agree(summaries, sizes, preprocess=True)
    return type(preprocessor).from_json(preprocessor.to_json())
