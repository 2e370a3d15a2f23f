"""How often `netlift git` finds a real session's true commit, and what it costs.

python -m benchmarks.linking CLONE [--unrelated CLONE]... [--folder FOLDER]

The clone needs Entire's branch entire/checkpoints/v1, which holds the transcripts. A commit's
Entire-Checkpoint trailer gives the truth; netlift itself reads neither.
"""

import argparse
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from analysis.history.importing.batch import Batch
from analysis.history.importing.importer import Importer
from benchmarks.clones import CHECKPOINTS, git, read_checkpoints
from proxy.config import Config
from proxy.masking import Masker
from proxy.store.log import Log

EDITING_SESSIONS = """
    SELECT session_id FROM tool_calls WHERE tool IN ('Edit', 'MultiEdit', 'Write')
    GROUP BY session_id HAVING count(*) >= 3"""
LINKS = "SELECT session_id, hash FROM session_commits WHERE NOT merge_only"


def import_sessions(clone: Path, transcripts: dict[str, str], database: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, Log(f"sqlite:///{database}", create=True) as log:
        for name, blob in transcripts.items():
            Path(folder, f"{name}.jsonl").write_bytes(git(clone, "cat-file", "blob", blob))
        Importer(Batch(log, Config(), Masker()), None, lambda _: None).add(Path(folder))


def trailers(clone: Path) -> dict[str, set[str]]:
    """The checkpoints that each commit names. A squash names several, in its body."""
    log = git(clone, "log", f"--exclude=*/{CHECKPOINTS}", "--all", "-z", "--format=%H%n%B")
    found = {}
    for message in filter(None, log.decode(errors="replace").split("\0")):
        commit, *lines = map(str.strip, message.splitlines())
        found[commit] = {line.split()[-1] for line in lines if line[:18] == "Entire-Checkpoint:"}
    return found


def read(config: Path, clone: Path) -> float:
    """CPU seconds of the command, git's included."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "netlift", "git", "--config", config, clone]
    print(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout, end="")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def score(database: Path, checkpoints: dict[str, set[str]], named: dict[str, set[str]]) -> None:
    with closing(sqlite3.connect(database)) as log:
        labels = log.execute("SELECT DISTINCT session_id, label FROM turns").fetchall()
        editing = {session for (session,) in log.execute(EDITING_SESSIONS)}
        links = set(log.execute(LINKS))
    true = {
        (session, commit)
        for session, label in labels
        for commit, own in named.items()
        if own & checkpoints.get(label, set())
    }
    wanted = editing & {session for session, _ in true}
    found = wanted & {session for session, _ in true & links}
    judged = [link for link in links if named[link[1]]]
    share = len(found) / len(wanted)
    print(f"A true commit is linked for {len(found)} of {len(wanted)} sessions ({share:.1%}).")
    print(f"Missed: {' '.join(sorted(wanted - found))}")
    print(f"Of {len(judged)} links to commits with a trailer, it confirms {len(true & links)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("--unrelated", type=Path, action="append", default=[])
    parser.add_argument("--folder", type=Path, help="keeps the import for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        imported, database, config = (folder / n for n in ("imported.db", "log.db", "netlift.toml"))
        checkpoints, transcripts = read_checkpoints(options.clone)
        if not imported.exists():
            import_sessions(options.clone, transcripts, imported)
        shutil.copyfile(imported, database)
        config.write_text('[storage]\nurl = "sqlite:///log.db"\n')
        first, second = read(config, options.clone), read(config, options.clone)
        print(f"CPU: {first:.1f} s, with following every session's edits; again: {second:.1f} s.")
        score(database, checkpoints, trailers(options.clone))
        for clone in options.unrelated:
            read(config, clone)


if __name__ == "__main__":
    main()
