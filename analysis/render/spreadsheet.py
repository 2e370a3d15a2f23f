"""CSV in which every text stays text."""

import csv
import io
from collections.abc import Iterable
from itertools import chain

from analysis.render.escaping import csv_safe


def csv_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """None is an empty cell."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [csv_safe(cell) if isinstance(cell, str) else cell for cell in row]
        for row in chain([header], rows)
    )
    return text.getvalue()
