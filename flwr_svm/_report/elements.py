"""Building blocks of the page. ElementTree escapes all text, so it stays text."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from math import ceil, floor, log10
from xml.etree.ElementTree import Element

Content = Element | str | None

# Okabe and Ito's colours, with dashes besides for those who see none.
_STROKES = (("#0072b2", "none"), ("#d55e00", "6 4"))
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 400, 220, 72, 14, 12, 40


def tag(name: str, /, *children: Content, **attributes: object) -> Element:
    """Make an element. In the names of attributes, "_" stands for "-"."""
    element = Element(
        name, {k.strip("_").replace("_", "-"): str(v) for k, v in attributes.items()}
    )
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def table(
    header: Sequence[str], rows: Iterable[Sequence[Content]], kind: str = ""
) -> Element:
    """Make a table that scrolls where it is too wide. Each row starts with its name."""

    def cell(content: Content) -> Element:
        is_cell = isinstance(content, Element) and content.tag == "td"
        return (
            content if isinstance(content, Element) and is_cell else tag("td", content)
        )

    head = tag("tr", *(tag("th", text, scope="col") for text in header))
    body = (
        tag("tr", tag("th", name, scope="row"), *map(cell, rest))
        for name, *rest in rows
    )
    whole = tag("table", tag("thead", head) if header else None, tag("tbody", *body))
    return tag("div", whole, class_=f"scroll {kind}")


def shaded(text: str, strength: float, kind: str = "") -> Element:
    """Make a cell that is the darker, the nearer `strength` is to 1."""
    lightness = 97 - 72 * strength
    ink = "#fff" if lightness < 45 else "#000"
    style = f"background:hsl(205 75% {lightness:.0f}%);color:{ink}"
    return tag("td", text, style=style, class_=kind)


def line_chart(title: str, series: Mapping[str, Mapping[int, float]]) -> Element | None:
    """Draw up to two named series of values by round; None if they have no point."""
    series = {name: points for name, points in series.items() if points}
    if not series:
        return None
    rounds = [x for points in series.values() for x in points]
    values = [y for points in series.values() for y in points.values()]
    first, last = min(rounds), max(max(rounds), min(rounds) + 1)
    ticks = _ticks(min(values), max(values))

    def across(x: float) -> float:
        return round(
            _LEFT + (x - first) / (last - first) * (_WIDTH - _LEFT - _RIGHT), 1
        )

    def down(y: float) -> float:
        share = (ticks[-1] - y) / (ticks[-1] - ticks[0])
        return round(_TOP + share * (_HEIGHT - _TOP - _BOTTOM), 1)

    marks = [tag("text", "round", x=across((first + last) / 2), y=_HEIGHT - 4)]
    for y in ticks:
        at = down(y)
        marks.append(tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=at, y2=at))
        marks.append(tag("text", f"{y:,g}", x=_LEFT - 8, y=at + 4, class_="end"))
    for x in range(first, last + 1, ceil((last - first) / 10)):
        marks.append(tag("text", str(x), x=across(x), y=_HEIGHT - _BOTTOM + 18))
    keys = []
    for (name, points), (colour, dashes) in zip(series.items(), cycle(_STROKES)):
        places = [(across(x), down(y)) for x, y in points.items()]
        path = " ".join(f"{x},{y}" for x, y in places)
        marks.append(
            tag("polyline", points=path, stroke=colour, stroke_dasharray=dashes)
        )
        marks += [tag("circle", cx=x, cy=y, r=3, fill=colour) for x, y in places]
        line = "solid" if dashes == "none" else "dashed"
        keys.append(
            tag("span", tag("i", style=f"border-top:3px {line} {colour}"), name)
        )
    picture = tag(
        "svg", *marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title
    )
    caption = tag("figcaption", tag("b", title), *(keys if len(keys) > 1 else ()))
    return tag("figure", caption, picture)


def _ticks(low: float, high: float) -> list[float]:
    """Return a few round numbers, from at most `low` to at least `high`."""
    span = max(high - low, 0.01 * abs(high)) or 1
    unit = 10.0 ** floor(log10(span / 4))
    step = next(unit * it for it in (1, 2, 5, 10) if unit * it >= span / 4)
    start = floor(low / step)
    return [step * it for it in range(start, max(ceil(high / step), start + 1) + 1)]
