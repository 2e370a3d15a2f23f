"""Walks through files, tells each one's format and hands it to its reader."""

from collections.abc import Callable
from functools import cached_property
from itertools import islice, tee
from pathlib import Path
from types import ModuleType

from analysis.history.importing import restoring
from analysis.history.importing.batch import Batch
from analysis.history.importing.files import Damaged, Source, Unreadable, files_in, read_records
from analysis.history.importing.formats import FORMATS
from analysis.history.importing.storing import ConversationStore

_RECORDS_TO_TELL_BY = 200
_COMPLAINTS_PER_FILE = 20
_READERS = (restoring, *FORMATS)
_KNOWN = ", ".join(known.NAME for known in (*FORMATS, restoring))


class Importer:
    def __init__(self, batch: Batch, user: str | None, warn: Callable[[str], None]) -> None:
        self.tally = batch.tally
        self._batch, self._warn = batch, warn
        self._history = ConversationStore(batch, user)

    def add(self, path: Path) -> None:
        if path.is_dir():
            for found in files_in(path):
                self._add_file(found, named=False)
        else:
            self._add_file(path, named=True)
        self._batch.commit()

    @cached_property
    def _restorer(self) -> restoring.Restorer:
        self._batch.commit()
        return restoring.Restorer(self._batch)

    def _add_file(self, path: Path, *, named: bool) -> None:
        problems: list[tuple[int, str]] = []
        reader = fault = None
        try:
            source = Source(path, (), lambda *problem: problems.append(problem))
            source.records = read_records(path, source.complain)
            reader = _tell_format(source)
            if reader is restoring:
                self._restore(source)
            elif reader:
                self._add_history(reader, source)
        except Unreadable as error:
            fault = str(error)
        if reader:
            self.tally.files[reader.NAME] += 1
        elif not (named or fault or problems):
            self.tally.skipped_files += 1
            return
        elif not (fault or problems):
            fault = f"it holds no transcript in a known format ({_KNOWN})"
        self._report(path, sorted(problems), fault)
        if named and (fault or not reader):
            self.tally.refused_files += 1

    def _add_history(self, reader: ModuleType, source: Source) -> None:
        file_time = source.path.stat().st_mtime
        try:
            for conversation in reader.read(source):
                self._history.add(conversation, file_time)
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


def _tell_format(source: Source) -> ModuleType | None:
    """By the first record that any format knows. The source still yields every record."""
    source.records, ahead = tee(source.records)
    values = (record.value for record in islice(ahead, _RECORDS_TO_TELL_BY))
    return next((known for value in values for known in _READERS if known.fits(value)), None)
