"""Reading and checking the replies that are no sums: handshakes, rows and scores."""

from dataclasses import replace

import numpy as np

from .._federation.handshake import Handshake
from .._federation.own_scores import read_own_scores
from .._federation.query import RowQuery, Upload
from .._metrics.base import Scores
from .._preprocessing.statistics import DataStatistics
from .._preprocessing.table import MAX_NOTES
from .._protocol.codec import decode
from .._protocol.message import (
    MalformedError,
    Message,
    take_counts,
    take_labels,
    take_matrix,
)
from .._protocol.spec import read_sums
from .._report.findings import SCORE_NAMES
from .._secagg.keys import SignedKey
from .._svm.rows import Rows, take_weights
from .._utils.typing import Array
from .envelope import one_line


def read_handshake(reply: Message) -> Handshake:
    """Return a site's handshake, with its own words made safe for a log."""
    handshake = decode(Handshake, reply)
    if handshake.key:
        SignedKey.parse(handshake.key)
    has_columns = handshake.statistics.n_rows or handshake.key
    return replace(
        handshake,
        summary=handshake.summary if has_columns else None,
        notes=[one_line(note) for note in handshake.notes[:MAX_NOTES]],
        roster=one_line(handshake.roster),
        data_tag=one_line(handshake.data_tag),
    )


def read_shown_scores(reply: Message) -> dict[str, Scores]:
    """Return any scores beside a site's masked sums, with its words made safe."""
    by_source = read_own_scores(reply)
    for scores in by_source.values():
        if scores.metrics.keys() - SCORE_NAMES.keys():
            raise MalformedError("it names an unknown score")
        scores.undefined = {
            name: one_line(reason) for name, reason in scores.undefined.items()
        }
    return by_source


def read_upload(
    query: RowQuery, reply: Message, site: DataStatistics, classes: Array
) -> Upload:
    """Return the rows in a reply, or raise `MalformedError`.

    Parameters
    ----------
    query : RowQuery
    reply : dict of str to ndarray
    site : DataStatistics
        Those of the site that sent it.
    classes : ndarray of shape (n_classes,)
        Those of all sites.

    Returns
    -------
    upload : Upload
    """
    ids = read_ids(reply, site)
    multiplicity = take_counts(reply, "multiplicity", None, least=1)
    n_rows = len(multiplicity)
    limit = query.max_rows(len(ids))
    if n_rows > limit:
        raise MalformedError(f"it holds {n_rows} rows, but the limit was {limit}")
    X = take_matrix(reply, "rows")
    # A site without rows may not know how many features there are.
    if len(X) != n_rows or (n_rows and X.shape[1] != site.n_features):
        raise MalformedError(
            f"the array 'rows' has shape {X.shape}, but must have shape "
            f"{n_rows, site.n_features}"
        )
    if n_rows < len(ids):
        raise MalformedError(f"it holds {n_rows} rows but {len(ids)} ids")
    y = take_labels(reply, n_rows)
    if (y.codes_in(classes) < 0).any():
        raise MalformedError("the array 'labels' holds an unknown class")
    rows = Rows(
        X,
        y.among(classes),
        multiplicity.astype(np.float64),
        take_weights(reply, n_rows),
    )
    return Upload(ids, rows, read_sums(query.reply_spec(len(ids)), reply))


def read_ids(reply: Message, site: DataStatistics) -> Array:
    """Return the indices of the site's own rows in a reply."""
    ids = take_counts(reply, "ids", None)
    if (ids >= site.n_rows).any() or len(set(ids.tolist())) < len(ids):
        raise MalformedError(
            f"the array 'ids' must name each of the site's {site.n_rows} rows at "
            "most once"
        )
    return ids
