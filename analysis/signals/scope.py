"""The part of a session that counts for one experiment."""

from dataclasses import dataclass
from functools import cached_property

from proxy.config import Config, Experiment
from proxy.store.reader import LoggedTurn, Session
from proxy.store.records import Assignment


@dataclass(frozen=True)
class Scope:
    session: Session
    experiment: str | None  # None for a session that no experiment claimed
    follow_up: float  # seconds

    @cached_property
    def assignment(self) -> Assignment | None:
        return next((a for a in self.session.assignments if a.experiment == self.experiment), None)

    @cached_property
    def started_at(self) -> float:
        return (self.assignment or self.session.turns[0].turn).started_at

    @cached_property
    def window(self) -> list[LoggedTurn]:
        """Every turn up to the end of the follow-up. Another experiment's may answer this one's."""
        end = self.started_at + self.follow_up
        return [logged for logged in self.session.turns if logged.turn.started_at <= end]

    @cached_property
    def own(self) -> dict[int, LoggedTurn]:
        """By id: the experiment's turns, and those after the draw that no experiment claimed."""
        return {
            logged.turn.id: logged
            for logged in self.session.turns_of(self.experiment)
            if logged.turn.started_at <= self.started_at + self.follow_up
            and (logged.turn.experiment or logged.turn.started_at >= self.started_at)
        }

    @cached_property
    def main(self) -> list[LoggedTurn]:
        return [logged for logged in self.own.values() if logged.turn.kind == "main"]

    @cached_property
    def logged_ids(self) -> set[int | None]:
        """What a turn's anchor can be if the log lost nothing."""
        return {None, *(logged.turn.id for logged in self.session.turns)}

    @cached_property
    def pruned(self) -> set[int]:
        """A message can also lose its text while its session is being read."""
        return {t.turn.id for t in self.window if t.manifest is None or t.human_text == ""}


def follow_up_seconds(config: Config, experiment: str | None) -> float:
    """Imported history, and an experiment that has left the config, have the default."""
    configured = config.experiments.get(experiment or "")
    span = configured.follow_up if configured else Experiment.model_fields["follow_up"].default
    return span.total_seconds()
