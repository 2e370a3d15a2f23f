"""An arm must not win by avoiding the work or the people that would show its faults."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from analysis.inference import ALPHA, Bools, Effect, Outcome, arm_mean, contrast
from analysis.inference.effects import linearised_by_arm
from analysis.report.study import Study


class Penalised(NamedTuple):
    effect: Effect  # with the arm's excess of empty sessions scored as 0
    beyond_chance: bool  # that excess
    reason: str


class Habit(NamedTuple):
    words: str
    sessions: Bools
    strict: bool = True  # an excess counts even where chance could explain it


def habits(study: Study) -> list[Habit]:
    table, people = study.table, study.people
    idle, failing = table["commands"] == 0, table["failed_requests"] > 0
    if study.config.score == 1:
        # Without the failures, an arm whose requests fail would seem to keep people talking.
        silent = people["left_silently"] + table["ended_on_failure"] > 0
        return [
            Habit("ran no command", idle),
            Habit("ended in silence", silent),
            Habit("had a failed request", failing),
        ]
    # Score 2 finds gaps so small that five chance excesses together would erase most of them.
    silent = people.ended("no_evidence", "checks_passed", "checks_failed", "request_failed")
    return [
        Habit("ended in silence", silent),
        Habit("ended with no evidence", people.ended("no_evidence"), strict=False),
        Habit("ran no command", idle, strict=False),
        Habit("ran no check", table["checks"] == 0, strict=False),
        Habit("had a failed request", failing, strict=False),
    ]


def penalised(study: Study, watched: list[Habit], arm: int, against: int) -> Penalised | None:
    """None if the arm has no excess of any habit."""
    design = study.design
    kept = np.ones(len(design.drawn))
    found, beyond_chance = [], False
    for habit in watched:
        flag = Outcome(habit.sessions.astype(float))
        own, excess = arm_mean(design, flag, arm, against), contrast(design, flag, arm, against)
        if not (own and excess and excess.value > 0):
            continue
        real = excess.p_value < ALPHA / len(watched)
        if real or habit.strict:
            kept *= 1 - flag.values * (design.drawn == arm) * excess.value / own.value
            found.append((excess.value, habit.words))
            beyond_chance |= real
    if not found:
        return None
    outcome = linearised_by_arm(design, study.composite.outcome)
    # A linearised value may lie below 0, and counting it as a failure must not raise it.
    values = np.minimum(outcome.values * kept, outcome.values)
    effect = contrast(design, replace(outcome, values=values), arm, against)
    share, words = max(found)
    reason = (
        f"the share of its sessions that {words} is {share * 100:.0f} points higher, "
        "and the lead vanishes when that excess counts as failures"
    )
    return Penalised(effect, beyond_chance, reason) if effect else None
