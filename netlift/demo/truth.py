"""The planted truth: what each model would score, in expectation, on the demo's own sessions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from statistics import fmean

from netlift.demo.dice import Dice, every_branch
from netlift.demo.models import MODELS, Model
from netlift.demo.users import Experience, Visit, converse


def net_improvements(visits: Sequence[Visit], weights: Mapping[str, float]) -> dict[str, float]:
    """Each model's composite less the average of them all, in points.

    It is exact: every branch of every kind of session is played, and counts by its probability.
    """
    kinds = Counter(visit._replace(user="") for visit in visits)
    means = {
        model.name: sum(
            100 * count / len(visits) * probability * composite(experience, weights)
            for visit, count in kinds.items()
            for probability, experience in every_branch(partial(play, model, visit))
        )
        for model in MODELS
    }
    return {name: mean - fmean(means.values()) for name, mean in means.items()}


def play(model: Model, visit: Visit, dice: Dice) -> Experience:
    """One session, with no proxy between the user and the model."""
    experience = Experience()
    conversation = converse(visit, dice, experience)
    messages = next(conversation)
    with suppress(StopIteration):
        while True:
            messages = conversation.send(model.reply(messages, dice))
    return experience


def composite(experience: Experience, weights: Mapping[str, float]) -> float:
    signals = {
        "confirmation": experience.confirmed,
        "praise": experience.praised,
        "complaint": not experience.complained,
        "correction": not experience.corrected,
        "clean_tools": experience.clean_tools,
        "request_success": not experience.failed_request,
    }
    return experience.served * sum(weights[key] for key, good in signals.items() if good)
