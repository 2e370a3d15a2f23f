"""Walks through files, tells each one's format and hands it to its reader."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice, tee
from pathlib import Path
from types import ModuleType

from analysis.history.importing import restoring
from analysis.history.importing.batch import Batch
from analysis.history.importing.files import Damaged, Source, Unreadable, files_in, read_records
from analysis.history.importing.formats import FORMATS, opencode, unread_format
from analysis.history.importing.storing import ConversationStore

_RECORDS_TO_TELL_BY = 200
_COMPLAINTS_PER_FILE = 20
_NAMED_STRAYS = 20
_KNOWN = ", ".join(known.NAME for known in (*FORMATS, restoring))
_COMPANIONS = [known.COMPANIONS for known in FORMATS if hasattr(known, "COMPANIONS")]


class Importer:
    def __init__(self, batch: Batch, user: str | None, warn: Callable[[str], None]) -> None:
        self.tally = batch.tally
        self._batch, self._warn = batch, warn
        self._history = ConversationStore(batch, user)

    def add(self, *paths: Path) -> None:
        for path, named in _files(paths):
            self._add_file(path, named=named)
        self._history.add_waiting()
        self._batch.commit()

    @cached_property
    def _restorer(self) -> restoring.Restorer:
        self._batch.commit()
        return restoring.Restorer(self._batch)

    def _add_file(self, path: Path, *, named: bool) -> None:
        problems: list[tuple[int, str]] = []
        source = Source(path, (), lambda *problem: problems.append(problem))
        is_database = path.suffix in (".db", ".sqlite")
        source.records = (
            opencode.read_database(path) if is_database else read_records(path, source.complain)
        )
        reader = fault = unread = None
        try:
            reader, unread = _tell_format(source)
            if reader is restoring:
                self._restore(source)
            elif reader:
                self._add_history(reader, source)
        except Unreadable as error:
            fault = str(error)
        if reader:
            self.tally.files[reader.NAME] += 1
        elif not (fault or problems):
            what = f"it is {unread}, not" if unread else "it holds no transcript"
            fault = f"{what} in a known format ({_KNOWN})"
            if not named:
                self._pass_over(path, unread)
                return
        self._report(path, sorted(problems), fault)
        if named and (fault or not reader):
            self.tally.refused_files += 1

    def _pass_over(self, path: Path, unread: str | None) -> None:
        self.tally.skipped_files += 1
        if self.tally.skipped_files <= _NAMED_STRAYS:
            what = f"{unread}, which is not" if unread else "no transcript"
            self._warn(f"{path}: {what} in a known format; left out")

    def _add_history(self, reader: ModuleType, source: Source) -> None:
        try:
            for conversation in reader.read(source):
                self._history.add(conversation, source.path.stat().st_mtime)
        except RecursionError:
            raise Unreadable("its JSON is nested too deeply") from None

    def _restore(self, source: Source) -> None:
        for line, value in source.objects():
            try:
                self._restorer.add(value)
            except Damaged as error:
                source.complain(line, str(error))

    def _report(self, path: Path, problems: list[tuple[int, str]], fault: str | None) -> None:
        self.tally.damaged += len(problems) + bool(fault)
        for line, problem in problems[:_COMPLAINTS_PER_FILE]:
            self._warn(f"{path}:{line}: {problem}; left out")
        if more := problems[_COMPLAINTS_PER_FILE:]:
            self._warn(f"{path}: {len(more):,} more lines left out, up to line {more[-1][0]}")
        if fault:
            self._warn(f"{path}: {fault}")


def _files(paths: Iterable[Path]) -> Iterator[tuple[Path, bool]]:
    """Each with whether the user named it."""
    for path in paths:
        for found in files_in(path) if path.is_dir() else [path]:
            if found is path or not any(known.fullmatch(found.name) for known in _COMPANIONS):
                yield found, found is path


def _tell_format(source: Source) -> tuple[ModuleType | None, str | None]:
    """Its reader, or its name if it has none. The source still yields every record."""
    source.records, ahead = tee(source.records)
    for _, value in islice(ahead, _RECORDS_TO_TELL_BY):
        reader = next((known for known in (restoring, *FORMATS) if known.fits(value)), None)
        if reader or unread_format(value):
            return reader, unread_format(value)
    return None, None
