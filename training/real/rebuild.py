"""Joins labels with the text that they point to."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from training.real.clones import find_clone, parse
from training.real.reserved import is_reserved

LABELS_FILE = Path(__file__).with_name("labels.jsonl")

# A Pointer's fields, the text's `hash`, and any labels.
Row = dict[str, Any]


class ReservedOwnerError(ValueError):
    pass


@dataclass
class RebuiltCorpus:
    rows: list[Row] = field(default_factory=list)
    missing_repos: set[str] = field(default_factory=set)
    unmatched_by_repo: Counter[str] = field(default_factory=Counter)


def rebuild(labels: Sequence[Row], clones: Path) -> RebuiltCorpus:
    """Adds a TypedMessage's fields to each row whose text has its hash."""
    if reserved := sorted({row["repo"] for row in labels if is_reserved(row["repo"])}):
        raise ReservedOwnerError(
            f"The owners of {', '.join(reserved)} are reserved for scoring. Remove their labels."
        )
    by_file: defaultdict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for row in labels:
        by_file[row["repo"], row["commit"], row["path"]].append(row)

    corpus = RebuiltCorpus()
    for (repo, commit, path), rows in by_file.items():
        clone = find_clone(clones, repo)
        if clone is None:
            corpus.missing_repos.add(repo)
            continue
        messages = dict(enumerate(parse(path, clone.read(commit, path))))
        for row in rows:
            message = messages.get(row["position"])
            if message and message.hash == row["hash"]:
                corpus.rows.append(row | asdict(message))
            else:
                corpus.unmatched_by_repo[repo] += 1
    return corpus
