"""The page's pictures, as SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from math import ceil, floor, log10
from xml.etree.ElementTree import Element

from .elements import tag
from .findings import SOURCES

# Okabe and Ito's colours, with dashes and shapes besides for those who see none.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000")
_DASHES = ("none", "6 4", "2 3", "9 3 2 3", "12 4", "1 5")
_SHAPES = (
    "m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
    "m-4-4h8v8h-8z",
    "m0-5.5l5.5 9.5h-11z",
    "m0-6l6 6l-6 6l-6-6z",
)
_WIDTH, _RIGHT, _TOP, _BOTTOM = 400, 14, 12, 40
_LINE, _NAME_LENGTH = 15, 16  # in a forest plot

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class _Frame:
    """The ranges of a picture's axes, and the room for it."""

    xs: Sequence[float]
    ys: Sequence[float]
    height: int
    left: int = 72
    width: int = _WIDTH

    def across(self, x: float) -> float:
        share = (x - self.xs[0]) / (self.xs[-1] - self.xs[0])
        return round(self.left + share * (self.width - self.left - _RIGHT), 1)

    def down(self, y: float) -> float:
        share = (self.ys[-1] - y) / (self.ys[-1] - self.ys[0])
        return round(_TOP + share * (self.height - _TOP - _BOTTOM), 1)

    def x_axis(
        self, name: str, ticks: Sequence[float], has_lines: bool
    ) -> list[Element]:
        middle, floor = (
            self.across((self.xs[0] + self.xs[-1]) / 2),
            self.height - _BOTTOM,
        )
        marks = [tag("text", name, x=middle, y=self.height - 4)]
        for x in ticks:
            at = self.across(x)
            marks.append(tag("text", f"{x:,g}", x=at, y=floor + 18))
            marks += [tag("line", x1=at, x2=at, y1=_TOP, y2=floor)] * has_lines
        return marks

    def y_axis(self, name: str = "") -> list[Element]:
        middle = self.down((self.ys[0] + self.ys[-1]) / 2)
        marks = [tag("text", name, transform=f"translate(14 {middle}) rotate(-90)")]
        for y in self.ys:
            at = self.down(y)
            marks.append(
                tag("line", x1=self.left, x2=self.width - _RIGHT, y1=at, y2=at)
            )
            marks.append(
                tag("text", f"{y:,g}", x=self.left - 8, y=at + 4, class_="end")
            )
        return marks

    def lines(self, series: Mapping[str, Points], has_dots: bool) -> list[Element]:
        marks = []
        for points, colour, dashes in zip(
            series.values(), cycle(_COLOURS), cycle(_DASHES)
        ):
            places = [(self.across(x), self.down(y)) for x, y in points]
            path = " ".join(f"{x},{y}" for x, y in places)
            marks.append(
                tag("polyline", points=path, stroke=colour, stroke_dasharray=dashes)
            )
            marks += [
                tag("circle", cx=x, cy=y, r=3, fill=colour)
                for x, y in places
                if has_dots
            ]
        return marks

    def figure(self, title: str, marks: list[Element], keys: list[Element]) -> Element:
        box = f"0 0 {self.width} {self.height}"
        picture = tag("svg", *marks, viewBox=box, role="img", aria_label=title)
        return tag("figure", tag("figcaption", tag("b", title), *keys), picture)


def line_chart(title: str, series: Mapping[str, Mapping[int, float]]) -> Element | None:
    """Draw named series of values by round; None if they have no point."""
    lines = {name: list(points.items()) for name, points in series.items() if points}
    if not lines:
        return None
    rounds, values = zip(
        *(it for points in lines.values() for it in points), strict=True
    )
    first, last = min(rounds), max(max(rounds), min(rounds) + 1)
    frame = _Frame((first, last), _ticks(min(values), max(values)), 220)
    ticks = range(first, last + 1, ceil((last - first) / 10))
    marks = (
        frame.x_axis("round", ticks, False) + frame.y_axis() + frame.lines(lines, True)
    )
    return frame.figure(title, marks, _keys(list(lines)))


def curve_chart(
    names: Sequence[str],
    series: Mapping[str, Points],
    has_diagonal: bool,
    has_dots: bool,
    are_shares: bool = True,
) -> Element:
    """Draw curves in a square. `names` are the title and those of the axes."""
    ticks = [it / 5 for it in range(6)]
    if not are_shares:
        values = [it for points in series.values() for point in points for it in point]
        ticks = _ticks(min(values), max(values))
    frame = _Frame(
        ticks,
        ticks,
        290,
        left=54 if are_shares else 84,
        width=306 if are_shares else 336,
    )
    marks = frame.x_axis(names[1], ticks, True) + frame.y_axis(names[2])
    if has_diagonal:
        (x1, x2), (y1, y2) = (
            map(it, (ticks[0], ticks[-1])) for it in (frame.across, frame.down)
        )
        marks.append(tag("line", x1=x1, y1=y1, x2=x2, y2=y2, class_="guide"))
    return frame.figure(
        names[0], marks + frame.lines(series, has_dots), _keys(list(series))
    )


def forest_plot(
    name: str, sites: Mapping[str, Mapping[str, tuple[float, float, float] | None]]
) -> Element:
    """Draw each site's values, given by source with their intervals' ends."""
    sources = list(dict.fromkeys(source for own in sites.values() for source in own))
    ends = [end for own in sites.values() for it in own.values() if it for end in it]
    ticks = _ticks(min(ends), max(ends))
    band = _LINE * len(sources) + 14
    frame = _Frame(
        ticks, (0, 1), _TOP + band * len(sites) + _BOTTOM, left=130, width=620
    )
    marks = frame.x_axis(name, ticks, True)
    for row, (site, own) in enumerate(sites.items()):
        top, short = _TOP + band * row, site[: _NAME_LENGTH - 1] + "…"
        label = site if len(site) <= _NAME_LENGTH else short
        marks.append(
            tag("text", label, x=frame.left - 12, y=top + band / 2 + 4, class_="end")
        )
        marks.append(
            tag("line", x1=0, x2=frame.width - _RIGHT, y1=top + band, y2=top + band)
        )
        for place, source in enumerate(sources):
            if point := own.get(source):
                y, (x, low, high) = top + 14 + _LINE * place, map(frame.across, point)
                marks.append(
                    tag(
                        "polyline",
                        points=f"{low},{y} {high},{y}",
                        stroke=_COLOURS[SOURCES.index(source)],
                    )
                )
                marks.append(_shape(source, x, y))
    keys = [
        tag(
            "span",
            tag("svg", _shape(source, 7, 7), viewBox="0 0 14 14", class_="key"),
            source,
        )
        for source in sources
    ]
    return frame.figure(f"{name} by site", marks, keys)


def bar_chart(title: str, values: Mapping[str, float]) -> Element:
    """Draw a bar from zero for each name."""
    ticks, step = _ticks(min(0, *values.values()), max(0, *values.values())), _LINE + 5
    frame = _Frame(
        ticks, (0, 1), _TOP + step * len(values) + _BOTTOM, left=170, width=440
    )
    marks = frame.x_axis("Weight", ticks, True)
    for row, (name, value) in enumerate(values.items()):
        top, (left, right) = _TOP + step * row, sorted(map(frame.across, (0, value)))
        label = name if len(name) <= 24 else name[:23] + "…"
        marks.append(tag("text", label, x=frame.left - 8, y=top + 14, class_="end"))
        size = {"width": round(right - left, 1), "height": _LINE - 1}
        marks.append(tag("rect", x=left, y=top + 3, **size, fill=_COLOURS[value < 0]))
    return frame.figure(title, marks, [])


def _shape(source: str, x: float, y: float) -> Element:
    place = SOURCES.index(source)
    return tag("path", d=f"M{x} {y}{_SHAPES[place]}", fill=_COLOURS[place])


def _keys(names: Sequence[str]) -> list[Element]:
    keys = []
    for name, colour, dashes in zip(names, cycle(_COLOURS), cycle(_DASHES)):
        line = tag(
            "polyline", points="0,7 28,7", stroke=colour, stroke_dasharray=dashes
        )
        keys.append(
            tag("span", tag("svg", line, viewBox="0 0 28 14", class_="key"), name)
        )
    return keys if len(keys) > 1 else []


def _ticks(low: float, high: float) -> list[float]:
    """Return a few round numbers, from at most `low` to at least `high`."""
    span = max(high - low, 0.01 * abs(high)) or 1
    unit = 10.0 ** floor(log10(span / 4))
    step = next(unit * it for it in (1, 2, 5, 10) if unit * it >= span / 4)
    start = floor(low / step)
    return [step * it for it in range(start, max(ceil(high / step), start + 1) + 1)]
