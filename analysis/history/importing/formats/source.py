"""The file that a reader is working through."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from analysis.history.importing.files import Complain, Record
from proxy.protocols.turn import Json


@dataclass
class Source:
    path: Path
    records: Iterable[Record]
    complain: Complain

    def objects(self) -> Iterator[tuple[int, Json]]:
        for line, value in self.records:
            if isinstance(value, dict):
                yield line, value
            else:
                self.complain(line, "not a JSON object")
