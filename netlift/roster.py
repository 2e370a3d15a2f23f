"""Reads a list of people and their teams, as typed or as a spreadsheet saves it."""

import csv
import re
import unicodedata
from pathlib import Path

from proxy.errors import NetliftError
from proxy.store.keys import KEY_PREFIX

LONGEST_NAME = 256
LARGEST_ROSTER = 1 << 20  # bytes

_HEADINGS = {"user", "users", "username", "name", "email", "e-mail", "login", "team"}


def checked_name(kind: str, name: str) -> str:
    name = unicodedata.normalize("NFC", name.strip())
    if not (0 < len(name) <= LONGEST_NAME and name.isprintable()):
        raise NetliftError(f"a {kind}'s name is 1 to {LONGEST_NAME} printable characters")
    if name.startswith(KEY_PREFIX) and len(name) > 40:
        raise NetliftError(f"that looks like a key; give the name of the key's {kind}")
    return name


def read_roster(path: Path, default_team: str | None) -> dict[str, str | None]:
    """Each user's team. One bad line refuses the whole list, so that no key is made in vain."""
    if path.stat().st_size > LARGEST_ROSTER:
        raise NetliftError(f"{path} is larger than 1 MB, the limit for a list of people")
    try:
        lines = path.read_text(encoding="utf-8-sig").replace("\N{NO-BREAK SPACE}", " ").split("\n")
    except UnicodeDecodeError:
        raise NetliftError(f"{path} is not UTF-8 text; save it with the UTF-8 encoding") from None
    people: dict[str, str | None] = {}
    team_first = False
    for number, line in enumerate(lines, 1):
        try:
            cells = _cells(line)
            if _HEADINGS & (words := {cell.lower() for cell in cells}):
                if people:
                    raise NetliftError("delete the lines above these headings")
                if len(words - {"team"}) != 1:
                    raise NetliftError('the only columns can be "user" and "team"')
                team_first = cells[0].lower() == "team"
            elif cells:
                user, team = _person(cells[::-1] if team_first else cells)
                if people.setdefault(user, team or default_team) != (team or default_team):
                    raise NetliftError(f"{user} is listed in two teams")
        except (NetliftError, csv.Error) as error:
            raise NetliftError(f"{path}:{number}: {error}; no key was made") from None
    if not people:
        raise NetliftError(f"{path} lists nobody; write a user on each line")
    return people


def _cells(line: str) -> list[str]:
    if line.lstrip().startswith("#") or line.lower().startswith("sep="):
        return []
    unquoted = re.sub(r'"[^"]*"', "", line)
    if '"' in unquoted:
        raise NetliftError("a quote is left open")
    separators = {mark for mark in ",;" if mark in unquoted}
    # A tab beside another separator is only padding.
    pieces = map(str.strip, re.split("[,;]", unquoted)) if separators else [unquoted]
    separators |= {"\t" for piece in pieces if "\t" in piece}
    if len(separators) > 1:
        raise NetliftError("it mixes separators; use only commas, semicolons or tabs")
    rows = csv.reader([line], delimiter=min(separators, default=","), skipinitialspace=True)
    cells = [cell.strip() for cell in next(rows)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _person(cells: list[str]) -> tuple[str, str | None]:
    if len(cells) > 2:
        raise NetliftError("a line holds a user and at most a team")
    user, team, *_ = *cells, ""
    if not user:
        raise NetliftError("a user's name is missing")
    return checked_name("user", user), checked_name("team", team) if team else None
