"""The report that users hold."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Self

from .._utils.files import replacing
from .._utils.typing import StrPath
from .fields import ReportFields, with_parts
from .text import note_lines, summary

FORMAT_VERSION = 2


class Report(ReportFields):
    """A run, as given by `report_`. docs/files.md describes every field."""

    def save(self, path: StrPath) -> None:
        """Write the report as JSON, under the same names. It holds no rows."""
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        with replacing(path) as file:
            file.write(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a report that `save` wrote, in this or an earlier release."""
        try:
            content = json.loads(Path(path).read_text(encoding="utf-8-sig"))
            if (version := content.pop("format_version")) <= FORMAT_VERSION:
                return cls(**with_parts(content))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(
                f"{path} is cut short, damaged or not a flwr-svm report.json."
            ) from error
        raise ValueError(
            f"{path} has report format {version}, but this flwr-svm reads formats up "
            f"to {FORMAT_VERSION}. Upgrade flwr-svm."
        )

    def save_html(self, path: StrPath) -> None:
        """Write the report as one page that opens offline. It holds no rows."""
        from .html import render

        with replacing(path) as file:
            file.write(render(self).encode(errors="replace"))

    def __repr__(self) -> str:
        return "\n".join([summary(self), *note_lines(self)])
