"""What a finished run leaves in its output folder."""

from pathlib import Path

from .._model.model import Model
from .._utils.files import check_writable, replacing_together
from .report import Report


def prepare_folder(folder: Path) -> None:
    """Call this first, so that a bad path fails before any row has left its site."""
    folder.mkdir(parents=True, exist_ok=True)
    check_writable(folder, ["model.npz", "report.json", "report.html"])


def save_results(folder: Path, model: Model, report: Report) -> None:
    """Replace the three files together, so that none stands beside another run's."""
    with replacing_together(folder) as drafts:
        model.save(drafts / "model.npz")
        report.save(drafts / "report.json")
        report.save_html(drafts / "report.html")
