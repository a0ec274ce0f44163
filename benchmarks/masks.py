"""The time that masks cost one site, by the number of sites and the reply's size.

Usage: python benchmarks/masks.py

It is a site's median time for a gradient with masks, less that without.
"""

import time
import warnings
from unittest.mock import patch

import numpy as np
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from flwr_svm import FederatedSVC
from flwr_svm._federation.request import TRAINING
from flwr_svm._protocol.message import unpack, wire_size
from flwr_svm._site.site import Site

ROWS_PER_SITE = 20
N_CLASSES = 4


def median_reply(n_sites, n_features, is_masked):
    """Return the median seconds and bytes of a site's reply in training."""
    reply = Site.reply
    figures = []

    def timed_reply(site, arrays):
        start = time.process_time()
        result = reply(site, arrays)
        if str(unpack(arrays)["purpose"]) == TRAINING:
            figures.append((time.process_time() - start, wire_size(result.arrays)))
        return result

    X = np.random.default_rng(0).normal(size=(ROWS_PER_SITE * n_sites, n_features))
    clf = FederatedSVC(SVC(kernel="linear"), method="sums", max_rounds=1)
    clf.set_params(secure_aggregation=is_masked)
    places = np.arange(len(X))
    with patch.object(Site, "reply", timed_reply):
        clf.fit(X, places % N_CLASSES, places // ROWS_PER_SITE)
    return np.median(figures, axis=0)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    for n_sites in (20, 200):
        for n_features in (10, 8000):
            masked, size = median_reply(n_sites, n_features, True)
            extra = masked - median_reply(n_sites, n_features, False)[0]
            print(
                f"{n_sites} sites, {size / 1e6:.3f} MB: {1000 * extra:.1f} ms more",
                flush=True,
            )
