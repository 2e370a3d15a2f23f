"""python -m benchmarks.score CLONE... [--rounds N] [--only PATTERN]

A clone holds sessions on Entire's checkpoint branch, mini-swe-agent's SWE-bench runs under
swebench_results/, or tau-bench's historical_trajectories/. Sessions of several teams are pooled.
"""

import argparse
import json
import random
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, pairwise
from pathlib import Path

import numpy as np
from msgspec import structs
from scipy.stats import mannwhitneyu, norm

from analysis.history.importing.batch import Batch
from analysis.history.importing.importer import Importer
from analysis.history.importing.storing import IMPORTED
from analysis.inference import Floats
from analysis.language.classifier import Classifier
from analysis.language.reading import NEGATIVE, Utterance
from analysis.metrics.composite import composite_values
from analysis.report.study import Scope, Study
from analysis.report.verdict import Evidence
from analysis.signals import load_unenrolled
from analysis.trial import SessionOutcome, Trial
from benchmarks.clones import git, read_checkpoints
from benchmarks.score import transcripts
from benchmarks.score.arms import ARMS, Material
from proxy.config import Config
from proxy.config.decision import DecisionRules
from proxy.masking import Masker
from proxy.store.log import Log
from tests.support.trials import NOW, epoch, experiment

SCORES = (1, 2)
_RESAMPLES = 500
_EXPERIMENTS, _HORIZON = 50, 3000
_TAU_RUNS = "HEAD:historical_trajectories/gpt-4o-airline.json"


def outcomes(files: Iterable[bytes]) -> list[SessionOutcome | None]:
    """Each file through `netlift import` and the signals; None if it adds no session."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Log(f"sqlite:///{folder}/netlift.db", create=True) as log,
    ):
        importer = Importer(Batch(log, Config(), Masker()), None, lambda _: None)
        path, ids = Path(folder, "session.jsonl"), []
        for data in files:
            known = set(importer.tally.sessions)
            path.write_bytes(data)
            importer.add(path)
            ids.append(min(importer.tally.sessions - known, default=""))
        found, notes = load_unenrolled(log, Config(), IMPORTED)
    if notes:
        raise SystemExit(" ".join(notes.values()))
    return list(map({outcome.session_id: outcome for outcome in found}.get, ids))


def points(sessions: Sequence[SessionOutcome], score: int) -> Floats:
    return 100 * composite_values(sessions, DecisionRules(score=score))


def spread(files: Iterable[bytes]) -> None:
    started = time.process_time()
    sessions = list(filter(None, outcomes(files)))
    print(f"{len(sessions)} sessions, read in {time.process_time() - started:.0f} s of CPU")
    follow_ups = np.array([s.human.follow_ups if s.human else 0 for s in sessions])
    for score in SCORES:
        values = points(sessions, score)
        short, long = values[follow_ups == 0].mean(), values[follow_ups > 10].mean()
        commonest = sum(n for _, n in Counter(values.round().tolist()).most_common(4))
        print(
            f"score {score}: mean {values.mean():.1f}, sd {values.std(ddof=1):.1f}; the four "
            f"commonest whole values hold {commonest / len(values):.0%}; with no follow-up "
            f"{short:.0f}, with over ten {long:.0f}"
        )
    print(Counter(ending for s in sessions if s.human for ending in s.human.endings).most_common())


def material(sessions: Sequence[transcripts.Session]) -> Material:
    pairs = [pair for session in sessions for pair in pairwise(session)]
    said = [Utterance(after.prompt.text, before.answer[-4000:] or None) for before, after in pairs]
    pushback, new_tasks, complaints = set(), set(), []
    for (before, after), reading in zip(pairs, Classifier.load().read(said), strict=True):
        if before.stopped or set(reading.labels) & set(NEGATIVE):
            pushback.add(id(after))
        if reading.new_task:
            new_tasks.add(id(after))
        if "complaint" in reading.labels:
            complaints.append(after.prompt.text)
    return Material(sessions, pushback, new_tasks, complaints, random.Random(0))


def _written(sessions: Iterable[transcripts.Session]) -> Iterator[bytes]:
    return (transcripts.write(session, f"copy-{n}").encode() for n, session in enumerate(sessions))


def paired_arms(files: Iterable[bytes], rounds: int, only: str) -> None:
    read = [session for data in files if (session := transcripts.read(data))]
    # A transcript that joins another's session is left out, so that each can be altered alone.
    kept = list(compress(read, outcomes(_written(read))))
    real, control = material(kept), list(filter(None, outcomes(_written(kept))))
    assert len(control) == len(kept)
    print("\nThe arm less the control, in points (95% interval); the sessions to find that; and")
    print(f"its wins in {_EXPERIMENTS} simulated experiments of {_HORIZON:,} sessions")
    for name, (arm, by_chance) in ARMS.items():
        if not re.search(only, name):
            continue
        copies = []
        for _ in range(rounds if by_chance else 1):
            changed = {n: s for n, s in enumerate(arm(real)) if s != real.sessions[n]}
            found = dict(zip(changed, outcomes(_written(changed.values())), strict=True))
            copies.append([found.get(n) or same for n, same in enumerate(control)])
        print(f"{name:<36}", *(_difference(control, copies, score) for score in SCORES), flush=True)


def _difference(
    control: Sequence[SessionOutcome], copies: Sequence[Sequence[SessionOutcome]], score: int
) -> str:
    base = points(control, score)
    altered = [points(copy, score) for copy in copies]
    gaps = np.mean(altered, axis=0) - base
    margin = norm.ppf(0.975) * gaps.std(ddof=1) / np.sqrt(len(gaps))
    # In both arms together, for 80% power at one look.
    variance = base.var(ddof=1) + np.var(altered, ddof=1)
    needed = 2 * variance * (norm.ppf(0.975) + norm.ppf(0.8)) ** 2 / max(gaps.mean() ** 2, 1e-9)
    sessions = f"{needed:,.0f}" if needed < 1e6 else "-"
    wins = _wins(control, [session for copy in copies for session in copy], score)
    return f"| score {score}: {gaps.mean():+6.2f} ±{margin:4.2f} {sessions:>8} {wins:>3}"


def _wins(control: Sequence[SessionOutcome], arm: Sequence[SessionOutcome], score: int) -> int:
    """Of experiments on sessions drawn from these, those whose verdict names the arm."""
    lottery, pools, wins = random.Random(0), {"control": control, "arm": arm}, 0
    config = experiment(pools, score=score, max_sessions=_HORIZON)
    for _ in range(_EXPERIMENTS):
        sessions = [
            structs.replace(
                lottery.choice(pools[name]), session_id=str(n), arm=name, epoch=1, started_at=n
            )
            for n, name in enumerate(lottery.choices(list(pools), k=_HORIZON))
        ]
        trial = Trial("coder", [epoch(1, dict.fromkeys(pools, 1))], sessions)
        wins += Evidence(Study(trial, config, Scope(NOW)), []).verdict().winner == "arm"
    return wins


def swe_bench_runs(clone: Path, summary: str) -> Iterator[tuple[bytes, bool]]:
    for run in json.loads(git(clone, "show", f"HEAD:{summary}"))["instances"]:
        name = run["instance_id"]
        path = Path(summary).with_name("trajs") / name / f"{name}.traj.json"
        yield git(clone, "show", f"HEAD:{path}"), run["resolved"]


def tau_bench_runs(clone: Path) -> Iterator[tuple[bytes, bool]]:
    for number, run in enumerate(json.loads(git(clone, "show", _TAU_RUNS))):
        conversation = {"session_id": f"run-{number}", "messages": run["traj"]}
        yield json.dumps(conversation).encode(), run["reward"] == 1


def discrimination(name: str, runs: Iterable[tuple[bytes, bool]]) -> None:
    files, verdicts = zip(*runs, strict=True)
    kept = [(found, v) for found, v in zip(outcomes(files), verdicts, strict=True) if found]
    sessions, solved = [found for found, _ in kept], np.array([verdict for _, verdict in kept])
    print(f"\n{name}: {len(kept)} runs, {solved.sum()} solved. AUC (95% bootstrap interval)")
    measures = {f"score {score}": points(sessions, score) for score in SCORES}
    measures["fewer turns"] = -np.array([float(session.turns) for session in sessions])
    samples = np.random.default_rng(0).integers(len(kept), size=(_RESAMPLES, len(kept)))
    for label, values in measures.items():
        low, high = np.quantile([_auc(values[s], solved[s]) for s in samples], [0.025, 0.975])
        print(f"{label:<12} {_auc(values, solved):.2f} ({low:.2f} to {high:.2f})")


def _auc(values: Floats, solved: np.ndarray) -> float:
    wins = mannwhitneyu(values[solved], values[~solved], method="asymptotic").statistic
    return float(wins / solved.sum() / (~solved).sum())


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("clones", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="of each arm that involves chance")
    parser.add_argument("--only", default="", help="only the arms whose name has this pattern")
    options = parser.parse_args()
    blobs = []
    for clone in options.clones:
        paths = git(clone, "ls-tree", "-r", "--name-only", "HEAD").decode().splitlines()
        summaries = [path for path in paths if path.endswith("/results_summary.json")]
        if checkpointed := read_checkpoints(clone)[1]:
            blobs += [(clone, blob) for blob in checkpointed.values()]
        elif summaries:
            discrimination("SWE-bench Verified", swe_bench_runs(clone, summaries[0]))
        elif _TAU_RUNS.removeprefix("HEAD:") in paths:
            discrimination("tau-bench airline", tau_bench_runs(clone))
        else:
            parser.error(f"{clone} is no clone that holds sessions in a known place")
    if blobs:
        if not options.only:
            spread(git(clone, "cat-file", "blob", blob) for clone, blob in blobs)
        files = (git(clone, "cat-file", "blob", blob) for clone, blob in blobs)
        paired_arms(files, options.rounds, options.only)


if __name__ == "__main__":
    main()
