"""Matplotlib figures as inline SVG that the page's style sheet colours."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os.path import commonprefix
from xml.etree import ElementTree

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.cells import cell_len

from analysis.text import printable

# The light theme. Each becomes a class, by which the style sheet gives it its dark twin.
INK, MUTED, RULE, PAPER = "#1b222c", "#5a6472", "#dde1e7", "#ffffff"
GOOD, BAD = "#0b62b8", "#b4500a"
_CLASSES = {INK: "ink", MUTED: "muted", RULE: "rule", PAPER: "paper", GOOD: "good", BAD: "bad"}
FONT_SIZE = 13
CELL_WIDTH = 7.2  # of an average letter

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "netlift",
    "text.parse_math": False,  # or a name with two dollar signs would be typeset
    "font.size": FONT_SIZE,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": RULE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "grid.linewidth": 0.7,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 7,
    "ytick.major.pad": 7,
}


@contextmanager
def canvas(width: float, height: float, left: float, right: float, bottom: float) -> Iterator[Axes]:
    """Sizes and margins are in CSS pixels. Matplotlib's settings are global: use one thread."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # the browser has fonts
        figure = Figure(figsize=(width / 72, height / 72), dpi=72)
        inner = (width - left - right) / width, (height - bottom - 8) / height
        yield figure.add_axes((left / width, bottom / height, *inner))


def labels(names: Sequence[str], room: int) -> list[str]:
    """Long names that begin alike are shown from just before they differ."""
    short = [label(name, room) for name in names]
    heads = [name[: room // 2] if cell_len(name) > room else None for name in names]
    for clash in {head for head in heads if head is not None and heads.count(head) > 1}:
        rows = [row for row, head in enumerate(heads) if head == clash]
        shared = commonprefix([names[row] for row in rows])  # noqa: RUF071  # they are no paths
        start = len(shared) - room // 4
        if start > 1:
            rests = labels([f"…{names[row][start:]}" for row in rows], room)
            for row, text in zip(rows, rests, strict=True):
                short[row] = text
    return short


def label(name: str, room: int) -> str:
    """Cut in the middle, since versions of one model differ at the end."""
    name = printable(name)
    if cell_len(name) <= room:
        return name
    keep = room
    while cell_len(short := f"{name[: keep // 2]}…{name[-(keep // 2) :]}") > room:
        keep -= 1
    return short


def inline(axes: Axes, name: str, description: str) -> Markup:
    """`name` keeps this chart's ids apart from the others' on the page."""
    figure, text = axes.figure, io.StringIO()
    assert isinstance(figure, Figure)
    figure.savefig(text, format="svg", transparent=True)
    root = ElementTree.fromstring(text.getvalue())
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = _attributes(element, name)
        element.tail = None
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child.tag not in ("metadata", "style")]
    width, height = root.attrib["viewBox"].split()[2:]
    root.attrib = {"viewBox": root.attrib["viewBox"], "width": width, "height": height}
    root.attrib |= {"class": "chart", "role": "img", "aria-label": printable(description)}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _attributes(element: ElementTree.Element, name: str) -> dict[str, str]:
    """With no style attribute, which the page's content security policy forbids."""
    found = {key.rpartition("}")[2]: value for key, value in element.attrib.items()}
    for rule in found.pop("style", "").split(";"):
        key, _, value = (part.strip() for part in rule.partition(":"))
        if key and not key.startswith("font"):
            found[key] = value
    if classes := [
        f"{k}-{_CLASSES[v]}" for k in ("fill", "stroke") if (v := found.get(k)) in _CLASSES
    ]:
        found["class"] = " ".join(classes)
    if "id" in found and (own := found.pop("id")) and element.tag != "g":
        found["id"] = f"{name}-{own}"
    for key in {"href", "clip-path"} & found.keys():
        found[key] = found[key].replace("#", f"#{name}-")
    if "d" in found:
        found["d"] = " ".join(found["d"].split())
    return found
