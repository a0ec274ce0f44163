"""HTML elements for the page. ElementTree escapes all text, so none becomes markup."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

Content = Element | str | None

# The lightness of a shaded cell, in percent.
_LIGHTEST = 97
_DARKEST = 25
_WHITE_TEXT_BELOW = 45


def tag(name: str, /, *children: Content, **attributes: object) -> Element:
    """Make an element.

    Parameters
    ----------
    name : str
        The tag.
    *children : Element, str or None
        The content, in order. None is skipped.
    **attributes
        In their names "_" stands for "-", and `class_` for `class`.

    Returns
    -------
    element : Element
    """
    element = Element(name)
    for key, value in attributes.items():
        element.set(key.strip("_").replace("_", "-"), str(value))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def section(title: str, *content: Content) -> list[Content]:
    """Put a heading over some content. Without content there is no heading either."""
    if not content:
        return []
    return [tag("h2", title), *content]


def aside(text: str) -> Element:
    """Make a paragraph of explanation, in grey."""
    return tag("p", text, class_="aside")


def table(
    header: Sequence[Content], rows: Iterable[Sequence[Content]], css_class: str = ""
) -> Element:
    """Make a table that scrolls where it is too wide. Each row starts with its name."""
    element = tag("table")
    if header:
        headings = [tag("th", text, scope="col") for text in header]
        element.append(tag("thead", tag("tr", *headings)))
    body = [
        tag("tr", tag("th", name, scope="row"), *map(_as_cell, cells))
        for name, *cells in rows
    ]
    element.append(tag("tbody", *body))
    return tag("div", element, class_=f"scroll {css_class}")


def shaded_cell(text: str, strength: float, css_class: str = "") -> Element:
    """Make a table cell, from nearly white at a `strength` of 0 to dark blue at 1."""
    lightness = _LIGHTEST - (_LIGHTEST - _DARKEST) * strength
    text_colour = "#fff" if lightness < _WHITE_TEXT_BELOW else "#000"
    style = f"background:hsl(205 75% {lightness:.0f}%);color:{text_colour}"
    return tag("td", text, style=style, class_=css_class)


def _as_cell(content: Content) -> Element:
    if isinstance(content, Element) and content.tag == "td":
        return content
    return tag("td", content)
