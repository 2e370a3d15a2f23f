"""python -m benchmarks.recount CLONE [FOLDER]

Imports the transcripts that a repository publishes, and prints what the log then holds beside an
independent count. FOLDER limits it to a part of the clone. Warm-up requests are left out of both.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from sqlalchemy import func, select

from analysis.history.importing.batch import Batch
from analysis.history.importing.importer import Importer
from benchmarks.recount.counting import Count
from proxy.config import Config
from proxy.masking import Masker
from proxy.store.log import Log
from proxy.store.schema import TABLES

_CHECKPOINTS = "entire/checkpoints/v1"


def unpack(clone: Path, within: str, folder: Path) -> None:
    """From a branch of checkpoints, each session's longest file. Else every JSON file."""

    def git(*arguments: str) -> bytes:
        return subprocess.run(["git", "-C", clone, *arguments], capture_output=True).stdout

    listing = git("ls-tree", "-rlz", _CHECKPOINTS) or git("ls-tree", "-rlz", "HEAD", within)
    rows = [line.split(maxsplit=4) for line in listing.decode().split("\0") if line]
    blobs = {path: blob for _, _, blob, _, path in rows}
    chosen = {}
    for _, _, blob, _, path in sorted((r for r in rows if r[3].isdigit()), key=lambda r: int(r[3])):
        if path.endswith("/full.jsonl"):
            about = git("cat-file", "blob", blobs[path.replace("full.jsonl", "metadata.json")])
            chosen[f"{json.loads(about)['session_id']}.jsonl"] = blob
        elif path.endswith((".jsonl", ".json")) and path.startswith(within):
            chosen[path] = blob
    for name, blob in chosen.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(git("cat-file", "blob", blob))


def logged(log: Log) -> Counter[str]:
    turns = TABLES["turns"].c
    given = (turns.input_tokens, turns.cache_read_tokens, turns.cache_write_tokens)
    prompt_tokens = sum(func.coalesce(column, 0) for column in given)
    queries = {
        "sessions": select(func.count()).select_from(TABLES["assignments"]),
        "human messages": select(func.count()).select_from(TABLES["prompts"]),
        "tool calls": select(func.count()).select_from(TABLES["tool_calls"]),
        "input tokens": select(func.sum(prompt_tokens)).where(turns.kind != "side"),
        "output tokens": select(func.sum(turns.output_tokens)).where(turns.kind != "side"),
    }
    with log.transaction() as connection:
        return Counter({name: connection.scalar(query) or 0 for name, query in queries.items()})


def main(clone: str, within: str = ".") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, count = Path(scratch, "files"), Count()
        unpack(Path(clone), within, folder)
        for path in sorted(folder.rglob("*.json*")):
            count.add(path)
        with Log(f"sqlite:///{scratch}/netlift.db", create=True) as log:
            started = time.process_time()
            Importer(Batch(log, Config(), Masker()), None, lambda _: None).add(folder)
            seconds, imported = time.process_time() - started, logged(log)
    counted = count.totals()
    print(f"{'':16}{'counted':>16}{'imported':>16}")
    for name, number in counted.items():
        print(f"{name:16}{number:16,}{imported[name]:16,}")
    print(f"The import took {seconds:.1f} s of CPU.")
    sys.exit(counted != imported)


if __name__ == "__main__":
    main(*sys.argv[1:])
