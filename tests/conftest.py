import loopback  # noqa: F401

# isort: split
import logging
import os

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from flwr_svm._site.jitter import Jitter

os.environ["MPLBACKEND"] = "agg"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would post to Microsoft.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _quiet_and_single_threaded():
    import flwr  # noqa: F401  (sets its logger's level on import)

    logging.getLogger("flwr").setLevel(logging.WARNING)
    with threadpool_limits(1):
        yield


@pytest.fixture
def noiseless(monkeypatch):
    """Without its noise, "private" has one right model."""
    sampler = "flwr_svm._privacy.mechanism._add_discrete_gaussian"
    monkeypatch.setattr(sampler, lambda steps, _: steps)


@pytest.fixture
def exact_sums(monkeypatch):
    """Without light noise, "sums" has one optimum however the rows are split."""
    monkeypatch.setattr(Jitter, "__call__", lambda self, X, size, scale: X)
    for module in ("gradient", "class_sums", "preparation"):
        for name in ("SIGMA", "SEARCH_SIGMA"):
            monkeypatch.setattr(f"flwr_svm._algorithms.sums.{module}.{name}", 0.0)
