"""One fit, measured in a process of its own, on one thread."""

import multiprocessing
import resource
import time
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from unittest.mock import patch

import numpy as np
from common import peak_bytes, public_facts
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from flwr_svm import FederatedSVC
from flwr_svm._protocol.message import unpack
from flwr_svm._site.site import Site

METHODS = {
    "one-shot pooling": {"method": "pooling", "max_rounds": 1},
    "3-round pooling": {"method": "pooling"},
    "exact": {},
    "sums": {"method": "sums", "secure_aggregation": False},
    "masked sums": {"method": "sums", "secure_aggregation": True},
    "private": {"method": "private"},
}
# A quick fit is repeated, and the least time taken: other work only ever adds to it.
REPEATS = 9
REPEAT_SECONDS = 4


def measure(
    method,
    estimator,
    data,
    sites=None,
    alternate=False,
    cpu_limit=resource.RLIM_INFINITY,
):
    """Return the figures of a fit, or None if it runs past `cpu_limit` seconds.

    With `alternate`, a central fit follows each repeat, to meet the same load.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        job = pool.submit(
            _measure, method, estimator, data, sites, alternate, cpu_limit
        )
        try:
            return job.result()
        except BrokenProcessPool:
            return None


def _measure(method, estimator, data, sites, alternate, cpu_limit):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_limit, cpu_limit))
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    X, T, y, truth = data
    clf = clone(estimator)
    arguments = (X, y)
    if method != "central":
        privacy = public_facts(X, T, y) if method == "private" else None
        clf = FederatedSVC(estimator, privacy=privacy, **METHODS[method])
        arguments += (sites,)
    fits = []
    central_times = []
    predict_times = []
    peak = None
    while len(fits) < REPEATS and sum(total for total, _ in fits) < REPEAT_SECONDS:
        fits.append(_fit(clf, arguments))
        peak = peak or peak_bytes()
        predict_times.append(_seconds(clf.predict, T))
        if alternate:
            central_times.append(_seconds(clone(estimator).fit, X, y))
    predicted = clf.predict(T)
    return {
        "cpu": min(fits)[0],
        "path": min(fits)[1],
        "central_cpu": min(central_times, default=None),
        "predict_cpu": min(predict_times),
        "peak": peak,
        "predicted": predicted,
        "accuracy": np.mean(predicted == truth),
        "report": getattr(clf, "report_", None),
        "n_support": len(clf.support_) if method == "central" else None,
    }


def _seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def _fit(clf, arguments):
    """Return the CPU time of all, and of the server plus each round's slowest site."""
    reply = Site.reply
    by_round = defaultdict(list)

    def timed_reply(site, arrays):
        start = time.process_time()
        result = reply(site, arrays)
        request_id = int(unpack(arrays)["request_id"])
        by_round[request_id].append(time.process_time() - start)
        return result

    with patch.object(Site, "reply", timed_reply):
        total = _seconds(clf.fit, *arguments)
    return total, total - sum(sum(times) - max(times) for times in by_round.values())
