"""Predictions of each session's outcomes from what was known at entry.

A ridge regression, always fitted on other sessions than those it predicts. The arm is in the
fit, so that a change of allocation is not taken for a trend, and out of the prediction, where a
constant for each arm would cancel.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse

from analysis.inference.design import Floats, Ints
from analysis.inference.threads import one_thread

FOLDS = 10
BLOCKS = 30  # of consecutive sessions, when only earlier ones may be used
PENALTY = 10.0  # a level is shrunk as if it had this many more sessions at the mean
MOST_LEVELS = 300


@one_thread()
def predict(
    targets: Floats,
    drawn: Ints,
    groups: Sequence[Ints],
    numbers: Sequence[Floats] = (),
    *,
    folds: Ints | None,
) -> Floats:
    """Predictions in the shape of `targets`, which is sessions by outcomes.

    `groups` are codes, such as the user's; `numbers` may hold NaN. A session is predicted from
    the other `folds`. Without them it is predicted from earlier sessions only, as is needed
    where earlier outcomes have changed its probabilities.
    """
    columns = [*map(_indicators, groups), *map(_standardised, numbers)]
    entry = sparse.hstack(columns, format="csr")
    features = sparse.hstack([entry, _indicators(drawn)], format="csr")
    width = entry.shape[1]
    penalty = np.diag(np.where(np.arange(features.shape[1]) < width, PENALTY, 1e-3))
    forward = folds is None
    parts = np.arange(len(drawn)) * BLOCKS // len(drawn) if folds is None else folds
    gram, moments = penalty, np.zeros((features.shape[1], targets.shape[1]))
    if not forward:
        gram, moments = gram + (features.T @ features).toarray(), features.T @ targets
    predicted = np.zeros(targets.shape, order="F")  # so that each outcome's are contiguous
    for part in np.unique(parts):
        rows = np.flatnonzero(parts == part)
        block = features[rows]
        own_gram, own_moments = (block.T @ block).toarray(), block.T @ targets[rows]
        if forward:
            slopes = linalg.cho_solve(linalg.cho_factor(gram), moments)
            gram, moments = gram + own_gram, moments + own_moments
        else:
            slopes = linalg.cho_solve(linalg.cho_factor(gram - own_gram), moments - own_moments)
        slopes[width:] = 0
        predicted[rows] = block @ slopes
    return predicted


def _indicators(codes: Ints) -> sparse.csr_array:
    """A column for each of the commonest levels."""
    counts = np.bincount(codes)
    kept = np.argsort(-counts, kind="stable")[:MOST_LEVELS]
    column = np.full(len(counts), -1)
    column[kept] = np.arange(len(kept))
    rows = np.flatnonzero(column[codes] >= 0)
    entries = np.ones(len(rows)), (rows, column[codes[rows]])
    return sparse.csr_array(entries, shape=(len(codes), len(kept)))


def _standardised(values: Floats) -> sparse.csr_array:
    known = np.isfinite(values)
    scaled = np.zeros(len(values))
    if known.any() and (spread := values[known].std()) > 1e-9:
        scaled[known] = (values[known] - values[known].mean()) / spread
    return sparse.csr_array(scaled[:, None])
