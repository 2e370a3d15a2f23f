import csv
from collections import Counter

import numpy as np

from analysis.language.reactions import FLAGS, OUTPUTS
from training import fit
from training.examples import Example, folds_by_owner, read_lines
from training.real.rebuild import LABELS_FILE
from training.real.reserved import is_reserved

POINTER = {"repo", "commit", "path", "position", "hash"}
JUDGEMENTS = {"labels", "new_task", "accepts", "unsure", "category", "activity"}


def example(*labels, owner=None):
    return Example("text", None, frozenset(labels), None, owner=owner)


def test_the_corpus_holds_no_text_and_no_reserved_owner():
    rows = read_lines(LABELS_FILE)
    assert {key for row in rows for key in row} == POINTER | JUDGEMENTS
    counts = Counter(row["repo"] for row in rows)
    assert not any(map(is_reserved, counts))
    with LABELS_FILE.with_name("sources.csv").open() as file:
        assert {row["repo"]: int(row["messages"]) for row in csv.DictReader(file)} == counts


def test_folds_keep_each_owner_whole_and_are_even():
    sizes = {"a": 6, "b": 3, "c": 2, "d": 1}
    real = [example(owner=owner) for owner, size in sizes.items() for _ in range(size)]
    assert folds_by_owner(real, 2) == {"a": 0, "b": 1, "c": 1, "d": 1}


def test_the_threshold_keeps_false_alarms_within_the_limit_at_a_cost_in_f1():
    examples = [example("complaint")] * 100 + [example()] * 100
    scores = np.full((200, len(OUTPUTS)), -9, np.float32)
    negative = FLAGS.index("negative")
    scores[:120, negative] = [3] * 50 + [0] * 70
    assert fit.thresholds(examples, scores)[negative] > 0
    scores[105:, negative] = -9
    assert fit.thresholds(examples, scores)[negative] <= 0
