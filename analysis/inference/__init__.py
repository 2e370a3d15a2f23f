"""Estimators, as pure functions over arrays with one entry for each session.

    design = Design(drawn, probabilities)
    effect = Comparison(design, Outcome(values), control=0).between(1, 0)
    low, high = effect.sequential(0.05, Looks(planned=2000))

Arms are numbered from 0, and figures are on the outcome's own scale.
"""

from analysis.inference.comparison import Comparison
from analysis.inference.design import Bools, Design, Floats, Ints, Outcome
from analysis.inference.effects import MIN_SESSIONS, Effect, arm_mean, contrast
from analysis.inference.intervals import ALPHA, Looks

__all__ = [
    "ALPHA",
    "MIN_SESSIONS",
    "Bools",
    "Comparison",
    "Design",
    "Effect",
    "Floats",
    "Ints",
    "Looks",
    "Outcome",
    "arm_mean",
    "contrast",
]
