"""A few runs of each scenario catch gross faults; coverage gets more, on bare arrays."""

import numpy as np
import pytest

from analysis.inference import Comparison, Design, Outcome

pytest.importorskip("tea_tasting", reason="the scenarios need tea-tasting, of the dev extra")

from benchmarks.scenarios.catalogue import SCENARIOS
from benchmarks.scenarios.world import World


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_a_few_runs_meet_the_target(scenario):
    assert scenario.target.met(scenario.summarise(12, slack=3))


@pytest.mark.parametrize(
    "weights", [[(1, 1, 1)], [(8, 1, 1), (1, 1, 1)], [(1, 1, 0), (1, 0, 1)]], ids=str
)
def test_net_improvements_and_ranks_are_covered(weights):
    rng, effects = np.random.default_rng(0), np.array([0, 0.05, -0.08])
    shares = np.array([np.divide(epoch, sum(epoch)) for epoch in weights])
    covered, ranked = [], []
    for _ in range(600):
        world = World.of(rng, 1500, climb=0.2).assign(*weights)
        design = Design(world.drawn, shares[world.epoch_of].T)
        comparison = Comparison(design, Outcome(world.successes(effects) * 1.0), 0)
        for arm, truth in enumerate(effects - effects.mean()):
            low, high = comparison.net(arm).fixed()
            covered.append(low <= truth <= high)
        places = comparison.ranks()
        ranked.append(all(places[a].best <= r <= places[a].worst for a, r in enumerate((2, 1, 3))))
    assert 0.93 <= np.mean(covered) <= 0.97
    assert np.mean(ranked) >= 0.95
