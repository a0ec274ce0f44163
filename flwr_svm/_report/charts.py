"""The charts of report.html, as SVG. Lengths are in pixels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from math import ceil, floor, log10
from xml.etree.ElementTree import Element

from .elements import tag
from .findings import Curve, Estimate
from .styles import SOURCE_STYLES, STYLES, Style

# SVG paths around the current point, for the markers of `SOURCE_STYLES`.
_MARKER_PATHS = {
    "o": "m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
    "s": "m-4-4h8v8h-8z",
    "^": "m0-5.5l5.5 9.5h-11z",
    "D": "m0-6l6 6l-6 6l-6-6z",
    "v": "m0 5.5l5.5-9.5h-11z",
}
# The margins around the plotting area. The left one depends on the labels.
_TOP = 12
_RIGHT = 14
_BOTTOM = 40
_LABEL_GAP = 8  # between an axis and its labels
_HALF_TEXT = 4  # from the middle of a line of text down to its baseline
_LINE_WIDTH = 2
_ROW_HEIGHT = 15  # of one interval in a forest plot
_SITE_PADDING = 14
_BAR_HEIGHT = 14
_BAR_GAP = 6
_MAX_SITE_LENGTH = 24  # in characters
_MAX_FEATURE_LENGTH = 24
_MAX_ROUND_TICKS = 10
_MAX_TICK_STEPS = 4
_SHARE_TICKS = (0, 0.2, 0.4, 0.6, 0.8, 1)

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class _Axes:
    """A chart's size, and the mapping from data to pixels.

    Each axis runs from its first tick to its last. `left` is the left margin.
    """

    x_ticks: Sequence[float]
    y_ticks: Sequence[float]
    width: int
    height: int
    left: int

    @property
    def right(self) -> int:
        return self.width - _RIGHT

    @property
    def bottom(self) -> int:
        return self.height - _BOTTOM

    def x_pixel(self, x: float) -> float:
        share = (x - self.x_ticks[0]) / (self.x_ticks[-1] - self.x_ticks[0])
        return round(self.left + share * (self.right - self.left), 1)

    def y_pixel(self, y: float) -> float:
        share = (self.y_ticks[-1] - y) / (self.y_ticks[-1] - self.y_ticks[0])
        return round(_TOP + share * (self.bottom - _TOP), 1)

    def x_axis(
        self, label: str, ticks: Iterable[float] = (), has_grid: bool = True
    ) -> list[Element]:
        """Draw the x axis, with `ticks` in place of `x_ticks` if they are given."""
        middle = (self.left + self.right) / 2
        marks = [tag("text", label, x=middle, y=self.height - _HALF_TEXT)]
        for tick in ticks or self.x_ticks:
            x = self.x_pixel(tick)
            marks.append(tag("text", f"{tick:,g}", x=x, y=self.bottom + 18))
            if has_grid:
                marks.append(tag("line", x1=x, x2=x, y1=_TOP, y2=self.bottom))
        return marks

    def y_axis(self, label: str = "", ticks: Iterable[float] = ()) -> list[Element]:
        """Draw the y axis, with `ticks` in place of `y_ticks` if they are given."""
        middle = (_TOP + self.bottom) / 2
        marks = [tag("text", label, transform=f"translate(14 {middle}) rotate(-90)")]
        for tick in ticks or self.y_ticks:
            y = self.y_pixel(tick)
            marks.append(tag("line", x1=self.left, x2=self.right, y1=y, y2=y))
            marks.append(self.y_label(f"{tick:,g}", y))
        return marks

    def y_label(self, text: str, y: float) -> Element:
        """Write text to the left of the plotting area, centred on the pixel row `y`."""
        x = self.left - _LABEL_GAP
        return tag("text", text, x=x, y=y + _HALF_TEXT, class_="end")

    def lines(self, series: Iterable[Points], has_markers: bool) -> list[Element]:
        marks = []
        for points, style in zip(series, cycle(STYLES)):
            pixels = [(self.x_pixel(x), self.y_pixel(y)) for x, y in points]
            marks.append(_polyline(pixels, style.colour, style.dashes))
            if has_markers:
                for x, y in pixels:
                    marks.append(tag("circle", cx=x, cy=y, r=3, fill=style.colour))
        return marks

    def error_bars(
        self, line: Mapping[str, list[float]], style: Style
    ) -> list[Element]:
        """Draw a bar from "low" to "high" at each "x"."""
        bars = [
            f"M{self.x_pixel(x)} {self.y_pixel(low)}V{self.y_pixel(high)}"
            for x, low, high in zip(line["x"], line["low"], line["high"], strict=True)
        ]
        return [tag("path", d="".join(bars), stroke=style.colour, class_="error")]

    def clipped(self, marks: Iterable[Element]) -> Element:
        """Cut marks off at the bottom of the plotting area."""
        return tag("svg", *marks, width=self.width, height=self.bottom, class_="clip")

    def figure(
        self, title: str, marks: Iterable[Element], legend: Iterable[Element] = ()
    ) -> Element:
        box = f"0 0 {self.width} {self.height}"
        picture = tag("svg", *marks, viewBox=box, role="img", aria_label=title)
        return tag("figure", tag("figcaption", tag("b", title), *legend), picture)


def line_chart(title: str, series: Mapping[str, Mapping[int, float]]) -> Element | None:
    """Draw named series of values by round; None if they have no point."""
    lines = {name: list(values.items()) for name, values in series.items() if values}
    if not lines:
        return None
    rounds = [x for points in lines.values() for x, _ in points]
    values = [y for points in lines.values() for _, y in points]
    first = min(rounds)
    last = max(*rounds, first + 1)
    axes = _Axes((first, last), _ticks(values), width=400, height=220, left=72)
    round_ticks = range(first, last + 1, ceil((last - first) / _MAX_ROUND_TICKS))
    marks = [
        *axes.x_axis("round", round_ticks, has_grid=False),
        *axes.y_axis(),
        *axes.lines(lines.values(), has_markers=True),
    ]
    return axes.figure(title, marks, _line_legend(list(lines)))


def curve_chart(
    curve: Curve, series: Mapping[str, Mapping[str, list[float]]]
) -> Element:
    """Draw one kind of curve in a square.

    Parameters
    ----------
    curve : Curve
        The labels and the look.
    series : dict
        By class, the lists "x", "y" and any "low" and "high", as in `Report.curves`.

    Returns
    -------
    figure : Element
    """
    lines = [list(zip(line["x"], line["y"], strict=True)) for line in series.values()]
    if curve.y_limits:
        low, high = curve.y_limits
        ticks = [low, *(tick for tick in _ticks([0, high]) if tick < high), high]
        axes = _Axes(_SHARE_TICKS, ticks, width=306, height=290, left=54)
    elif curve.is_of_class:
        axes = _Axes(_SHARE_TICKS, _SHARE_TICKS, width=306, height=290, left=54)
    else:
        values = [value for line in series.values() for value in line["x"] + line["y"]]
        ticks = _ticks(values)
        axes = _Axes(ticks, ticks, width=336, height=290, left=84)
    y_ticks = axes.y_ticks[1:-1] if curve.y_limits else axes.y_ticks
    marks = axes.x_axis(curve.x_label) + axes.y_axis(curve.y_label, y_ticks)
    if curve.has_diagonal:
        marks.append(
            tag(
                "line",
                x1=axes.left,
                y1=axes.bottom,
                x2=axes.right,
                y2=_TOP,
                class_="guide",
            )
        )
    for line, style in zip(series.values(), cycle(STYLES)):
        if "low" in line:
            marks += axes.error_bars(line, style)
    drawn = axes.lines(lines, curve.has_markers)
    marks += [axes.clipped(drawn)] if curve.y_limits else drawn
    return axes.figure(curve.title, marks, _line_legend(list(series)))


def forest_plot(
    label: str,
    sites: Sequence[str],
    estimates: Mapping[str, Mapping[int, Estimate]],
    unit: str = "site",
) -> Element:
    """Draw one score at each site or subgroup, with its interval.

    Parameters
    ----------
    label : str
        The score's label.
    sites : list of str
        The sites' names, from top to bottom.
    estimates : dict
        By source, and then by index in `sites`. There must be at least one.
    unit : str, default="site"
        What `sites` names, for the title.

    Returns
    -------
    figure : Element
    """
    values: list[float] = []
    for by_site in estimates.values():
        for estimate in by_site.values():
            values.extend(estimate)
    site_height = _ROW_HEIGHT * len(estimates) + _SITE_PADDING
    height = _TOP + site_height * len(sites) + _BOTTOM
    axes = _Axes(_ticks(values), (0, 1), width=620, height=height, left=180)
    marks = axes.x_axis(label)
    for index, site in enumerate(sites):
        bottom = _TOP + site_height * (index + 1)
        name = _shorten(site, _MAX_SITE_LENGTH)
        marks.append(axes.y_label(name, bottom - site_height / 2))
        marks.append(tag("line", x1=0, x2=axes.right, y1=bottom, y2=bottom))
    legend = []
    for row, (source, by_site) in enumerate(estimates.items()):
        style = SOURCE_STYLES[source]
        for index, estimate in by_site.items():
            y = _TOP + site_height * index + _SITE_PADDING + _ROW_HEIGHT * row
            x, low, high = map(axes.x_pixel, estimate)
            marks.append(_polyline([(low, y), (high, y)], style.colour))
            marks.append(_marker(style, x, y))
        legend.append(_legend_entry(source, _marker(style, 7, 7), width=14))
    return axes.figure(f"{label} by {unit}", marks, legend)


def bar_chart(title: str, weights: Mapping[str, float], label: str) -> Element:
    """Draw each weight or importance as a bar from zero, coloured by its sign."""
    row_height = _BAR_HEIGHT + _BAR_GAP
    height = _TOP + row_height * len(weights) + _BOTTOM
    ticks = _ticks([0, *weights.values()])
    axes = _Axes(ticks, (0, 1), width=440, height=height, left=170)
    marks = axes.x_axis(label)
    for row, (name, weight) in enumerate(weights.items()):
        middle = _TOP + row_height * (row + 0.5)
        left, right = sorted([axes.x_pixel(0), axes.x_pixel(weight)])
        style = STYLES[1] if weight < 0 else STYLES[0]
        bar = tag(
            "rect",
            x=left,
            y=middle - _BAR_HEIGHT / 2,
            width=round(right - left, 1),
            height=_BAR_HEIGHT,
            fill=style.colour,
        )
        marks += [axes.y_label(_shorten(name, _MAX_FEATURE_LENGTH), middle), bar]
    return axes.figure(title, marks)


def _polyline(pixels: Points, colour: str, dashes: Sequence[float] = ()) -> Element:
    points = " ".join(f"{x},{y}" for x, y in pixels)
    pattern = " ".join(f"{_LINE_WIDTH * length:g}" for length in dashes)
    return tag(
        "polyline",
        points=points,
        stroke=colour,
        stroke_width=_LINE_WIDTH,
        stroke_dasharray=pattern or "none",
    )


def _marker(style: Style, x: float, y: float) -> Element:
    return tag("path", d=f"M{x} {y}{_MARKER_PATHS[style.marker]}", fill=style.colour)


def _legend_entry(name: str, sample: Element, width: int) -> Element:
    return tag(
        "span", tag("svg", sample, viewBox=f"0 0 {width} 14", class_="key"), name
    )


def _line_legend(names: Sequence[str]) -> list[Element]:
    """Return an entry for each line, or none if there is only one."""
    if len(names) == 1:
        return []
    legend = []
    for name, style in zip(names, cycle(STYLES)):
        sample = _polyline([(0, 7), (28, 7)], style.colour, style.dashes)
        legend.append(_legend_entry(name, sample, width=28))
    return legend


def _shorten(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def _ticks(values: Sequence[float]) -> list[float]:
    """Return a few round numbers, evenly spaced, that enclose the values."""
    low = min(values)
    high = max(values)
    span = max(high - low, 0.01 * abs(high)) or 1
    min_step = span / _MAX_TICK_STEPS
    unit = 10.0 ** floor(log10(min_step))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= min_step)
    first = floor(low / step)
    last = max(ceil(high / step), first + 1)
    return [step * index for index in range(first, last + 1)]
