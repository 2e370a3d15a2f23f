"""Finds histories in git clones, on any branch and without a work tree."""

import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from training.real import aider, entire, specstory
from training.real.messages import TypedMessage, typed_messages

_PATHSPECS = ("*/full.jsonl", "*.aider.chat.history.md", "*.specstory/history/*.md")
_SESSION_ID_WITHIN_BYTES = 30_000


@dataclass(frozen=True)
class Pointer:
    """Where a message is: `position` counts the typed messages in the file, from zero."""

    repo: str
    commit: str
    path: str
    position: int


@dataclass(frozen=True)
class Clone:
    repo: str
    directory: Path

    def read(self, commit: str, path: str) -> str:
        """A file's text, which is empty if the clone lacks it."""
        try:
            return self._git("cat-file", "blob", "--end-of-options", f"{commit}:{path}")
        except subprocess.CalledProcessError:
            return ""

    def messages(self) -> Iterator[tuple[Pointer, TypedMessage]]:
        """Every typed message once, from the longest saved version of each history."""
        histories: set[str] = set()
        seen: set[tuple[str, str]] = set()
        for blob, commit, path in self._versions_longest_first():
            # Entire saves one session again, under a new path, at each of its checkpoints.
            history = (self._session_id(blob) or blob) if path.endswith(".jsonl") else path
            if history in histories:
                continue
            histories.add(history)
            for position, message in enumerate(parse(path, self.read(commit, path))):
                if (exchange := (message.text, message.previous_assistant)) not in seen:
                    seen.add(exchange)
                    yield Pointer(self.repo, commit, path, position), message

    def _versions_longest_first(self) -> list[tuple[str, str, str]]:
        """The blob, commit and path of every version of a history."""
        options = ("--all", "--full-history", "--raw", "--no-abbrev", "--no-renames", "-z")
        log = self._git("log", *options, "--diff-filter=AM", "--format=%H", "--", *_PATHSPECS)
        places: dict[str, tuple[str, str]] = {}
        commit = ""
        fields = (field.strip("\n") for field in log.split("\0"))
        for field in fields:
            if field.startswith(":"):
                places[field.split()[3]] = commit, next(fields)
            else:
                commit = field
        sizes = self._git("cat-file", "--batch-check", stdin="".join(f"{b}\n" for b in places))
        rows = [line.split() for line in sizes.splitlines() if not line.endswith("missing")]
        rows.sort(key=lambda row: (-int(row[2]), row[0]))
        return [(blob, *places[blob]) for blob, _, _ in rows]

    def _session_id(self, blob: str) -> str | None:
        command = ["git", "-C", str(self.directory), "cat-file", "blob", blob]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as git:
            assert git.stdout
            opening = git.stdout.read(_SESSION_ID_WITHIN_BYTES)
        return entire.session_id(opening.decode(errors="replace"))

    def _git(self, *arguments: str, stdin: str = "") -> str:
        return subprocess.run(
            ["git", "-C", str(self.directory), *arguments],
            input=stdin,
            capture_output=True,
            check=True,
            encoding="utf-8",
            errors="replace",
        ).stdout


def find_clone(directory: Path, repo: str) -> Clone | None:
    joined = directory / repo.replace("/", "+")
    for path in (directory / repo, joined, joined / "repo"):
        if (path / ".git").exists() or (path / "HEAD").is_file():
            return Clone(repo, path)
    return None


def parse(path: str, text: str) -> list[TypedMessage]:
    if path.endswith(".jsonl"):
        sessions = entire.sessions(text)
    elif path.endswith(".aider.chat.history.md"):
        sessions = aider.sessions(text)
    else:
        sessions = specstory.sessions(text)
    return [message for session in sessions for message in typed_messages(session)]
