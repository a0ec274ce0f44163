"""The report that users hold."""

import json
from dataclasses import asdict

from .._utils.files import replacing
from .._utils.typing import StrPath
from .fields import ReportFields
from .text import format_bytes, format_metrics, landmarks_line

FORMAT_VERSION = 2


class Report(ReportFields):
    """A run, as given by `report_`. docs/files.md describes every field."""

    def save(self, path: StrPath) -> None:
        """Write the report as JSON, under the same names. It holds no rows."""
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        with replacing(path) as file:
            file.write(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")

    def save_html(self, path: StrPath) -> None:
        """Write the report as one page that opens offline. It holds no rows."""
        from .html import render

        with replacing(path) as file:
            file.write(render(self).encode(errors="replace"))

    def __repr__(self) -> str:
        of_all = "" if self.n_rows is None else f" of {self.n_rows:,}"
        lines = [
            self.status,
            f"Method {self.method!r}, {len(self.per_site)} site(s), "
            f"{self.rounds} rounds.",
            f"Rows that left their site: {self.rows_disclosed:,}{of_all}. "
            f"Sent: {format_bytes(self.bytes_up)} up, "
            f"{format_bytes(self.bytes_down)} down.",
        ]
        lines += map(str, filter(None, [self.privacy, self.secure_aggregation]))
        lines += self.warnings
        if self.kernel_explained is not None:
            lines.append(landmarks_line(self))
        if self.tuning:
            lines.append(f"Tuning: {self.tuning}.")
        if self.metrics:
            lines.append(f"Test scores: {format_metrics(self.metrics)}.")
        lines += [
            f"Site {site!r} failed: {why}" for site, why in self.failed_sites.items()
        ]
        return "\n".join(lines)
