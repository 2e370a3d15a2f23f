"""Follows the lines that each edit added, to see whether a later one takes them out."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from analysis.signals.changes import COMMIT, Change, call_changes, command_changes, text_changes
from analysis.signals.scope import Scope
from analysis.signals.steering import EditFate
from analysis.signals.steps import Step
from analysis.signals.texts import Texts

_SHORTEST_LINE = 4  # a bracket alone is in every edit


@dataclass
class _Edit:
    made_in: int
    path: str
    added: set[str]
    standing: set[str]
    committed: bool = False
    undone_in: int | None = None


def edit_fates(scope: Scope, steps: Sequence[Step], texts: Texts) -> list[EditFate]:
    """An edit is undone once fewer than half of its lines stand."""
    edits: list[_Edit] = []
    for turn_id, change in _changes(scope, steps, texts):
        path = posixpath.normpath(change.path) if change.path else ""
        removed, added = _lines(change.removed or ""), _lines(change.added)
        new = added - removed
        for edit in edits:
            edit.committed |= change is COMMIT
            if _within(edit.path, path) and not (edit.committed and change.uncommitted_only):
                kept = set() if change.removed is None else edit.standing - removed
                # A file that is written again keeps the lines that it repeats.
                edit.standing = kept | (edit.added & added)
                new -= edit.added
                undone = 2 * len(edit.standing) < len(edit.added)
                edit.undone_in = (edit.undone_in or turn_id) if undone else None
        if new:
            edits.append(_Edit(turn_id, path, new, set(new)))
    return [EditFate(edit.made_in, edit.undone_in) for edit in edits]


def _changes(scope: Scope, steps: Sequence[Step], texts: Texts) -> Iterator[tuple[int, Change]]:
    by_turn = defaultdict(list)
    for step in steps:
        if not (step.failed or (step.result and step.result.outcome == "denied")):
            by_turn[step.turn_id].append(step)
    for turn_id in scope.own:
        changes = list(text_changes(texts.reply(turn_id).text))
        for step in by_turn[turn_id]:
            if step.action.command:
                changes += command_changes(step.action.command)
            elif call := texts.call(step):
                changes += call_changes(call)
        yield from ((turn_id, change) for change in changes)


def _lines(text: str) -> set[str]:
    return {line for line in map(str.strip, text.splitlines()) if len(line) >= _SHORTEST_LINE}


def _within(file: str, place: str) -> bool:
    """Agents mix absolute and relative paths, and the working directory is unknown."""
    file, place = file.strip("/"), place.strip("/")
    return not place or f"/{place}/" in f"/{file}/" or place.endswith(f"/{file}")
