"""Finds files, and reads each as a series of JSON values that know their place."""

import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import zstandard

from proxy.errors import NetliftError
from proxy.protocols import wire

MAX_RECORD_MB = 256

_MAX_BYTES = MAX_RECORD_MB << 20
_SUFFIXES = {".jsonl", ".ndjson", ".json", ".traj", ".parquet"}
_OPENERS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".zst": zstandard.open}


class Record(NamedTuple):
    line: int
    value: Any


class Damaged(NetliftError):
    """A record that cannot be used. Its message never quotes the record."""


class Unreadable(NetliftError):
    """A file that cannot be read any further."""


# Told a line's number and what is wrong with it.
Complain = Callable[[int, str], None]


def files_in(folder: Path) -> list[Path]:
    def wanted(path: Path) -> bool:
        inner = path.with_suffix("") if path.suffix in _OPENERS else path
        return inner.suffix.lower() in _SUFFIXES and path.is_file()

    return sorted(filter(wanted, folder.rglob("*")), key=str)


def read_records(path: Path, complain: Complain) -> Iterator[Record]:
    """A value for each line, or the one indented document that the file holds."""
    try:
        opener = _OPENERS.get(path.suffix)
        with io.BufferedReader(opener(path)) if opener else path.open("rb") as file:
            head = file.peek(4)[:4]
            if head == b"PAR1":
                from analysis.export.parquet import read_parquet

                yield from (Record(*row) for row in enumerate(read_parquet(file), 1))
            elif b"\0" in head:
                raise Unreadable("it is not UTF-8 text; save it with the UTF-8 encoding")
            else:
                yield from _parse(_lines(file), complain)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise Unreadable(getattr(error, "strerror", None) or str(error)) from None


def _lines(file: io.BufferedReader) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(iter(partial(file.readline, _MAX_BYTES + 1), b""), 1):
        if len(line) > _MAX_BYTES:
            raise Unreadable(f"line {number} is longer than the limit of {MAX_RECORD_MB} MB")
        yield number, line


def _parse(lines: Iterator[tuple[int, bytes]], complain: Complain) -> Iterator[Record]:
    begun = False
    for number, line in lines:
        bare = line.removeprefix(b"\xef\xbb\xbf").strip()
        if not bare:
            continue
        try:
            yield Record(number, wire.decode(bare))
        except (ValueError, RecursionError) as error:
            # An indented document's first line opens something, and no damaged line is so short.
            if not begun and (bare in (b"{", b"[") or bare.startswith((b"[{", b"[ {"))):
                yield from _document(number, bare, (text for _, text in lines), complain)
            else:
                complain(number, _cause(error))
        begun = True


def _document(
    first_line: int, opening: bytes, rest: Iterable[bytes], complain: Complain
) -> Iterator[Record]:
    data = bytearray(opening + b"\n")
    for line in rest:
        data += line
        if len(data) > _MAX_BYTES:
            raise Unreadable(f"it is one document, larger than the limit of {MAX_RECORD_MB} MB")
    try:
        yield Record(first_line, wire.decode(bytes(data)))
    except (ValueError, RecursionError) as error:
        complain(first_line + getattr(error, "lineno", 1) - 1, _cause(error))


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON at column {error.colno} ({error.msg.removesuffix(' at')})"
    if isinstance(error, RecursionError):
        return "nested too deeply"
    return "not UTF-8 text" if isinstance(error, UnicodeError) else "not valid JSON"
