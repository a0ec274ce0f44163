"""The program that fits Platt's sigmoids to out-of-fold decision values."""

from ..._federation.program import Program, gather
from ..._metrics.calibration import fit_sigmoids
from ..._utils.typing import Array
from ..base import Run
from .held_out import HeldOutModels
from .queries import CalibrationHistograms


def calibrate(run: Run, held_out: HeldOutModels) -> Program[Array]:
    """Return the slope and offset of each sigmoid, of shape (n_columns, 2)."""
    bound = 2 * float(run.sites.total.totals.sum())
    queries = {
        site: CalibrationHistograms(**held_out.fields_for(site), bound=bound)
        for site in held_out.willing_sites
    }
    replies = yield from gather(queries)
    query = queries[replies.sites[0]]
    total = replies.totals["histograms"]
    for site, predictions in held_out.pooled.items():
        if site in replies.sites:  # Its rows in the pool alone are the hardest ones.
            total = total + query.histograms(predictions)
    held_out.note_absent(replies.sites)
    return fit_sigmoids(query.bins, total)
