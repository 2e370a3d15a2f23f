"""Counts and averages that describe the arms and the traffic, with no inference."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from itertools import compress

import numpy as np

from analysis.inference import Bools, Floats
from analysis.report.code import describe_code
from analysis.report.delivery import cache_hit_rate, losses_by_kind
from analysis.report.estimates import tidy
from analysis.report.model import (
    ArmReport,
    Behaviour,
    CategoryProfile,
    Commands,
    Corrections,
    Cost,
    Delivery,
    EpochSummary,
    Estimate,
    Latency,
    Population,
)
from analysis.report.study import Study
from analysis.report.verdict import LEAST_PRICED
from analysis.trial import SessionOutcome

MOST_NAMES = 50  # in a tally whose keys come from the traffic


def describe_arm(study: Study, arm: int, metrics: dict[str, Estimate]) -> ArmReport:
    name, rows = study.names[arm], study.design.drawn == arm
    sessions = list(compress(study.table.sessions, rows))
    people = [session.human for session in sessions if session.human]
    report = ArmReport(
        name=name,
        sessions=sum(session.arm == name for session in study.enrolled.sessions),
        control=arm == study.control,
        metrics=metrics,
        cost=_cost(study, rows),
        latency=_latency(study, rows),
        behaviour=_behaviour(study, rows),
        commands=_commands(study, rows, sessions),
        steering=_corrections(study, rows),
        delivery=_delivery(sessions),
        code=describe_code(study, rows),
        complaint_topics=_total(signals.complaint_topics for signals in people),
        signals_by_stage=_total(signals.signals_by_stage for signals in people),
    )
    _identify(study, report)
    return report


def _identify(study: Study, report: ArmReport) -> None:
    name, epochs = report.name, study.trial.epochs
    latest = epochs[-1] if epochs else None
    definition = latest.arms.definitions.get(name, {}) if latest else {}
    if configured := study.config.arms.get(name):
        definition = configured.model_dump()
    report.model, report.family = definition.get("model"), definition.get("family")
    report.open_weight = definition.get("open_weight", False)
    report.probability = latest.arms.probabilities.get(name, 0.0) if latest else 0.0
    if latest and latest.overrides.promoted == name:
        report.state = "promoted"
    elif not definition.get("weight") or (latest and latest.overrides.promoted):
        report.state = "retired"
    elif latest and name in latest.overrides.paused:
        report.state = "paused"


def _ratio(total: float, count: float, scale: float = 1) -> float | None:
    return tidy(scale * total / count) if count else None


def _total(tallies: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for tally in filter(None, tallies):
        for key, count in tally.items():
            total[key] += count
    return dict(total.most_common(MOST_NAMES))


def _tally(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common(MOST_NAMES))


def _cost(study: Study, rows: Bools) -> Cost:
    costs, people = study.table["cost_usd"], study.people
    priced = rows & np.isfinite(costs)
    count, sessions = int(priced.sum()), int(rows.sum())
    if not count:
        return Cost(reason="no price or usage is known" if sessions else "no sessions")
    cost = Cost(total_usd=tidy(costs[priced].sum()), priced_sessions=count)
    if count < sessions:
        cost.reason = f"the cost of {sessions - count:,} of {sessions:,} sessions is unknown"
    if count >= LEAST_PRICED * sessions:
        read = priced & (people.read > 0)
        cost.per_session_usd = _ratio(costs[priced].sum(), count)
        cost.per_confirmed_task_usd = _ratio(costs[read].sum(), people.confirmed[read].sum())
        if cost.per_confirmed_task_usd is None:
            cost.reason = cost.reason or "no task is known to be confirmed"
    return cost


def _quantile(values: Floats, share: float) -> float | None:
    known = values[np.isfinite(values)]
    return round(float(np.quantile(known, share)), 1) if len(known) else None


def _latency(study: Study, rows: Bools) -> Latency:
    latency = study.table["latency_ms"][rows]
    return Latency(
        median_ms=_quantile(latency, 0.5),
        p90_ms=_quantile(latency, 0.9),
        first_token_median_ms=_quantile(study.table["first_token_ms"][rows], 0.5),
    )


def _behaviour(study: Study, rows: Bools) -> Behaviour:
    table, people = study.table, study.people
    sessions, read = rows.sum(), people.read[rows].sum()
    return Behaviour(
        no_commands=_ratio(int(np.sum(table["commands"][rows] == 0)), sessions, 100),
        left_silently=_ratio(people["left_silently"][rows].sum(), read, 100),
        failed_request=_ratio(int(np.sum(table["failed_requests"][rows] > 0)), sessions, 100),
        ended_on_failure=_ratio(table["ended_on_failure"][rows].sum(), sessions, 100),
        moved=_ratio(table["moved"][rows].sum(), sessions, 100),
        mean_turns=_ratio(table["turns"][rows].sum(), sessions),
        mean_follow_ups=_ratio(people["follow_ups"][rows].sum(), read),
    )


def _commands(study: Study, rows: Bools, sessions: list[SessionOutcome]) -> Commands:
    def total(column: str) -> int:
        return int(study.table[column][rows].sum())

    return Commands(
        total=total("commands"),
        failed=total("commands_failed"),
        unreadable=total("commands_unreadable"),
        unsafe=total("unsafe_commands"),
        findings=_total(session.command_findings for session in sessions),
        mean_recovery_steps=_ratio(total("recovery_steps"), total("recovered_runs")),
    )


def _corrections(study: Study, rows: Bools) -> Corrections:
    def total(column: str) -> int:
        return int(study.people[column][rows].sum())

    return Corrections(
        corrections=total("corrections"),
        landed=total("corrections_landed"),
        mean_rounds=_ratio(total("correction_rounds"), total("corrections")),
        accepted_edits=total("accepted_edits"),
        over_correction=_ratio(total("accepted_edits_discarded"), total("accepted_edits"), 100),
    )


def _delivery(sessions: list[SessionOutcome]) -> Delivery:
    return Delivery(
        crossed_over=sum(session.crossed_over for session in sessions),
        translated=sum(session.translated for session in sessions),
        translation_losses=_tally(loss for s in sessions for loss in s.translation_losses),
        # Another arm's model in a session that crossed over is no change of this arm's.
        served_models=_tally(m for s in sessions if not s.crossed_over for m in s.served_models),
        cache_hit_rate=cache_hit_rate(sessions),
        losses=losses_by_kind(sessions),
        changes=_tally(change for s in sessions for change in s.changes),
        repaired_refusals=sum(session.repaired_refusals for session in sessions),
    )


def heaviest_user(study: Study) -> tuple[str, int] | None:
    users = Counter(session.user for session in study.table.sessions if session.user)
    return users.most_common(1)[0] if users else None


def population(study: Study) -> Population:
    sessions, heaviest, pace = study.table.sessions, heaviest_user(study), study.sessions_per_day
    horizon = study.config.max_sessions
    choices = np.count_nonzero(study.design.probabilities, axis=0)
    return Population(
        users=len({session.user for session in sessions if session.user}),
        heaviest_user_share=_ratio(heaviest[1], len(sessions), 100) if heaviest else None,
        clients=_tally(session.client or "unknown" for session in sessions),
        open_sessions=study.open,
        waiting_sessions=study.waiting,
        sessions_after_horizon=len(study.trial.sessions[horizon:]) if horizon else 0,
        uncompared_sessions=int(np.sum(choices < 2)),
        ambiguous_sessions=sum(session.ambiguous for session in sessions),
        audited_sessions=len(study.audited),
        not_enrolled=dict(study.trial.not_enrolled),
        sessions_per_day=None if pace is None else round(pace, 1),
    )


def count_activities(sessions: Iterable[SessionOutcome]) -> dict[str, int]:
    return _tally(session.activity for session in sessions if session.activity)


def task_profile(study: Study) -> list[CategoryProfile]:
    profiles = []
    for name in study.categories:
        rows = study.table.categories == name
        difficulty = study.table["difficulty"][rows]
        known = difficulty[np.isfinite(difficulty)]
        thirds = np.bincount(np.digitize(known, [1 / 3, 2 / 3]), minlength=3).tolist()
        bands = dict(zip(("easy", "medium", "hard"), thirds, strict=True))
        profiles.append(
            CategoryProfile(
                name=name,
                sessions=len(difficulty),
                share=tidy(100 * rows.mean()),
                mean_difficulty=_ratio(known.sum(), len(known)),
                difficulty=bands if len(known) else {},
                activities=count_activities(compress(study.table.sessions, rows)),
            )
        )
    return profiles


def epochs(study: Study) -> list[EpochSummary]:
    sizes = Counter(session.epoch for session in study.enrolled.sessions)
    return [
        EpochSummary(
            number=epoch.number,
            started_at=datetime.fromtimestamp(epoch.started_at, UTC),
            reason=epoch.reason,
            probabilities=epoch.arms.probabilities,
            sessions=sizes[epoch.number],
        )
        for epoch in study.trial.epochs
        if sizes[epoch.number]
    ]
