"""The changes to files that a reply asks for, in the forms that agents' editors take."""

import re
from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

from analysis.signals.commands.script import Script, split_heredocs
from proxy.protocols import wire
from proxy.protocols.turn import Json, ToolCall

_PATH_KEYS = ("file_path", "filePath", "path", "target_file", "filename")
_OLD_KEYS = ("old_string", "oldString", "old_str", "oldText", "old_text")
_NEW_KEYS = ("new_string", "newString", "new_str", "newText", "new_text", "insert_text")
_WHOLE_KEYS = ("content", "contents", "file_text")
_PATCH_HEADER = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)$", re.MULTILINE)
_WRITES = re.compile(r"(?:(?<![\d>])(>>?)|\btee( -a)?)\s*['\"]?([\w./~@-]+)")
_SEARCH_MARK = re.compile(r"^<{5,9} SEARCH\s*?\n", re.MULTILINE)
_DIVIDER = re.compile(r"^={5,9}\s*?\n", re.MULTILINE)


class FileChange(Struct, frozen=True):
    path: str  # empty for every file
    removed: str | None  # None for all that was there
    added: str = ""
    uncommitted_only: bool = False


COMMIT = FileChange("", "")  # changes no line, but puts those so far out of a checkout's reach


def call_changes(call: ToolCall) -> Iterator[FileChange]:
    arguments = None if call.freeform else wire.decode_object(call.arguments)
    if arguments is None:
        # In a script, the patch is a string literal.
        is_literal = "*** Begin Patch\\n" in call.arguments
        yield from _patch(call.arguments.replace("\\n", "\n") if is_literal else call.arguments)
        return
    arguments = wire.as_object(arguments.get("operation")) or arguments
    path = _first(arguments, _PATH_KEYS)
    if not path:
        yield from _patch(_first(arguments, ("input", "patch", "patchText")) or "")
    elif (diff := _first(arguments, ("diff",))) or arguments.get("type") == "delete_file":
        yield _hunks(path, diff or "", whole=arguments.get("type") != "update_file")
    elif (content := _first(arguments, _WHOLE_KEYS)) is not None:
        yield FileChange(path, None, content)
    else:
        edits = arguments.get("edits")
        for edit in map(wire.as_object, edits if isinstance(edits, list) else [arguments]):
            if (new := _first(edit, _NEW_KEYS)) is not None:
                yield FileChange(path, _first(edit, _OLD_KEYS) or "", new)


def command_changes(command: str) -> Iterator[FileChange]:
    yield from _patch(command)
    for line, document in split_heredocs(command):
        if document is not None and ("cat " in line or "tee " in line):
            for redirect, appends, path in _WRITES.findall(line)[:1]:
                yield FileChange(
                    path, "" if appends or redirect == ">>" else None, "\n".join(document)
                )
    for call in Script(command).invocations:
        restores = call.verb == "checkout" or (
            call.verb == "restore" and not call.has("", "--staged")
        )
        if call.program == "rm":
            yield from (FileChange(path, None) for path in call.operands if path)
        elif call.program == "git" and call.verb == "commit":
            yield COMMIT
        elif call.program == "git" and call.verb == "reset" and call.has("", "--hard"):
            yield FileChange("", None, uncommitted_only=call.operands[1:] in ([], ["HEAD"]))
        elif call.program == "git" and restores and not call.has("b"):
            for path in call.operands[1:]:
                yield FileChange("" if path == "." else path, None, uncommitted_only=True)


def text_changes(reply: str) -> Iterator[FileChange]:
    """Aider's blocks: a file's name, a fence, then SEARCH and REPLACE."""
    pieces = _SEARCH_MARK.split(reply)
    path = ""
    for before, block in pairwise(pieces):
        names = [line.strip() for line in before.splitlines()[-3:] if line.strip()]
        path = next((name for name in reversed(names) if name[:3] not in ("```", ">>>")), path)
        old, *new = _DIVIDER.split(block.partition(">>>>>")[0], maxsplit=1)
        if new and path:
            yield FileChange(path, old, new[0])


def _patch(text: str) -> Iterator[FileChange]:
    pieces = _PATCH_HEADER.split(text)
    for action, path, hunks in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        yield _hunks(path.strip(), hunks, whole=action != "Update")


def _hunks(path: str, diff: str, *, whole: bool) -> FileChange:
    def marked(sign: str) -> str:
        return "\n".join(line[1:] for line in diff.splitlines() if line.startswith(sign))

    return FileChange(path, None if whole else marked("-"), marked("+"))


def _first(arguments: Json, keys: tuple[str, ...]) -> str | None:
    return next((arguments[key] for key in keys if isinstance(arguments.get(key), str)), None)
