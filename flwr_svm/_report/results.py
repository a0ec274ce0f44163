"""What a finished run leaves in its output folder."""

from pathlib import Path

from .._model.model import Model
from .._utils.files import check_writable, replacing, replacing_together
from .report import Report
from .score_table import score_csv


def prepare_folder(folder: Path, has_model: bool = True) -> None:
    """Create the output folder, and check that the results can be written there.

    Call this before the run, so that a bad path fails before any row has left its site.
    A run that saves no model, with `has_model=False`, may not use a folder with one.
    """
    folder.mkdir(parents=True, exist_ok=True)
    check_writable(folder, ["model.npz", "report.json", "report.html", "scores.csv"])
    if not has_model and (folder / "model.npz").exists():
        raise ValueError(
            f"{folder} holds a model, whose training report the new one would replace. "
            "Choose another folder."
        )


def save_results(folder: Path, model: Model | None, report: Report) -> None:
    """Write the model, reports and scores. Old files are replaced all or none."""
    with replacing_together(folder) as drafts:
        if model:
            model.save(drafts / "model.npz")
        report.save(drafts / "report.json")
        report.save_html(drafts / "report.html")
        with replacing(drafts / "scores.csv") as file:
            file.write(score_csv(report))
