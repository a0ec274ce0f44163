"""Building blocks of the page. ElementTree escapes all text, so it stays text."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

Content = Element | str | None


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


def aside(text: str) -> Element:
    return tag("p", text, class_="aside")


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
