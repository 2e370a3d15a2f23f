"""Walks through files, tells each one's format and hands it to its reader."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from analysis.history.importing import restoring
from analysis.history.importing.files import Damaged, Record, Unreadable, files_in, read_records
from analysis.history.importing.formats import FORMATS, Format
from analysis.history.importing.formats.source import Source
from analysis.history.importing.recorder import FileRecorder
from analysis.history.importing.storing import History
from analysis.history.importing.tally import Tally

_RECORDS_TO_TELL_BY = 200
_COMPLAINTS_PER_FILE = 20
_KNOWN = ", ".join([*(known.NAME for known in FORMATS), restoring.NAME])


class Importer:
    def __init__(
        self, recorder: FileRecorder, user: str | None, warn: Callable[[str], None]
    ) -> None:
        self.tally = Tally()
        self._recorder, self._warn = recorder, warn
        self._history = History(recorder, self.tally, user)

    def add(self, path: Path) -> None:
        if path.is_dir():
            for found in files_in(path):
                self._add_file(found, named=False)
        else:
            self._add_file(path, named=True)
        self._recorder.commit()

    @cached_property
    def _restorer(self) -> restoring.Restorer:
        self._recorder.commit()
        return restoring.Restorer(self._recorder, self.tally)

    def _add_file(self, path: Path, *, named: bool) -> None:
        problems: list[tuple[int, str]] = []
        name = fault = None
        try:
            records = read_records(path, lambda *problem: problems.append(problem))
            name, reader, records = _tell_format(records)
            source = Source(path, records, lambda *problem: problems.append(problem))
            if reader:
                self._add_history(reader, source)
            elif name:
                self._restore(source)
        except Unreadable as error:
            fault = str(error)
        if name:
            self.tally.files[name] += 1
        elif not (named or fault or problems):
            self.tally.skipped_files += 1
            return
        elif not (fault or problems):
            fault = f"it holds no transcript in a known format ({_KNOWN})"
        self._report(path, sorted(problems), fault)
        if named and (fault or not name):
            self.tally.refused_files += 1

    def _add_history(self, reader: Format, source: Source) -> None:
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


def _tell_format(records: Iterator[Record]) -> tuple[str | None, Format | None, Iterator[Record]]:
    """By the first record that any format knows. An export has a name and no reader."""
    seen = []
    for record in islice(records, _RECORDS_TO_TELL_BY):
        seen.append(record)
        if restoring.fits(record.value):
            return restoring.NAME, None, chain(seen, records)
        for known in FORMATS:
            if known.fits(record.value):
                return known.NAME, known, chain(seen, records)
    return None, None, iter(())
