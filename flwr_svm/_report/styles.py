"""Colours, markers and dashes, shared by the page's SVG and by `flwr_svm.plotting`."""

from typing import NamedTuple

from .findings import SOURCES


class Style(NamedTuple):
    """The look of one series. Marker and dashes tell it apart without its colour."""

    colour: str
    marker: str  # in Matplotlib's notation
    dashes: tuple[float, ...]  # lengths on and off, in line widths; empty if solid


# Okabe and Ito's colours, which stay distinct under colour blindness.
STYLES = (
    Style("#0072b2", "o", ()),
    Style("#e69f00", "^", (3, 2)),
    Style("#009e73", "s", (1, 1.5)),
    Style("#cc79a7", "D", (4.5, 1.5, 1, 1.5)),
    Style("#56b4e9", "v", (6, 2)),
    Style("#d55e00", "P", (0.5, 2.5)),
    Style("#f0e442", "X", (2, 1)),
    Style("#000000", "*", (6, 1.5, 1, 1.5, 1, 1.5)),
)
# Each source of a site's scores looks the same in every forest plot.
SOURCE_STYLES = dict(zip(SOURCES, STYLES, strict=False))
