"""The report as a terminal table, JSON, CSV, Markdown or one HTML file."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from analysis.report import Report

_WRITERS = {
    "table": ("terminal", "as_table"),
    "json": ("data", "as_json"),
    "csv": ("data", "as_csv"),
    "md": ("markdown", "as_markdown"),
    "html": ("page", "as_html"),
}


def render(report: "Report", format_name: str) -> str:
    """Each writer loads on first use, so that only HTML pays for matplotlib."""
    module, function = _WRITERS[format_name]
    text: str = getattr(import_module(f"{__name__}.{module}"), function)(report)
    return text
