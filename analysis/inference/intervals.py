"""How many standard errors wide an interval is, and how many sessions narrow it enough."""

import math
from bisect import bisect_left
from statistics import NormalDist

ALPHA = 0.05
POWER = 0.8
MOST_SESSIONS = 10**9

_normal = NormalDist()


def fixed_width(alpha: float = ALPHA) -> float:
    """The half-width, in standard errors, of an interval that is read once."""
    return _normal.inv_cdf(1 - alpha / 2)


def sequential_width(sessions: int, planned: int, alpha: float = ALPHA) -> float:
    """The half-width, in standard errors, of an interval that may be read at every session.

    This is the asymptotic confidence sequence of Waudby-Smith and others, "Time-uniform central
    limit theory and asymptotic confidence sequences", tuned to be tightest at `planned`.
    """
    progress = sessions / planned * (-2 * math.log(alpha) + math.log(1 - 2 * math.log(alpha)))
    return math.sqrt(2 * (1 + 1 / progress) * math.log(math.sqrt(progress + 1) / alpha))


def two_sided_p(z: float) -> float:
    return math.erfc(abs(z) / math.sqrt(2))


def sessions_needed(
    effect: float,
    spread: float,
    *,
    planned: int | None,
    alpha: float = ALPHA,
    power: float = POWER,
) -> int | None:
    """The size at which the interval excludes 0 with the given power; None if out of reach.

    `spread` is the standard error times the root of the sessions. Without `planned`, the
    interval is the fixed one.
    """

    def enough(sessions: int) -> bool:
        width = sequential_width(sessions, planned, alpha) if planned else fixed_width(alpha)
        return (width + _normal.inv_cdf(power)) * spread <= abs(effect) * math.sqrt(sessions)

    sessions = 1 + bisect_left(range(1, MOST_SESSIONS), True, key=enough)
    return sessions if sessions < MOST_SESSIONS else None
