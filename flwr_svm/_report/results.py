"""What a finished run leaves in its output folder."""

from pathlib import Path

from .._model.model import Model
from .report import Report


def save_results(folder: Path, model: Model, report: Report) -> None:
    """Write the account first, so that no model stands beside an older one's."""
    report.save(folder / "report.json")
    model.save(folder / "model.npz")
    report.save_html(folder / "report.html")
