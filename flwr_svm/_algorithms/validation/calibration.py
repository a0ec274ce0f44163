"""The program that fits Platt's sigmoids to out-of-fold decision values."""

from ..._federation.program import Program, federated_sum
from ..._federation.query import Folds
from ..._metrics.calibration import fit_sigmoids
from ..._utils.typing import Array
from ..base import Run
from .held_out import HeldOutModels
from .queries import CalibrationHistograms


def calibrate(run: Run, held_out: HeldOutModels) -> Program[Array]:
    """Return the slope and offset of each sigmoid, of shape (n_columns, 2)."""
    models = held_out.for_calibration()
    query = CalibrationHistograms(
        held_out.svm,
        models,
        bound=2 * float(run.sites.total.totals.sum()),
        folds=Folds(len(models), held_out.svm.classes),
    )
    replies = yield from federated_sum(query, sites=held_out.willing_sites)
    held_out.note_absent(replies.sites)
    return fit_sigmoids(query.bins, replies.totals["histograms"])
