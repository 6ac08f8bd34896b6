"""The exact start, and its handover to stochastic steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ..helpers import equation_2, largest_angle, unsettled_is_expected
from .populations import Population, streamed


@unsettled_is_expected
@pytest.mark.parametrize("ridges", [(0, 0), (300, 0), (50, 2000)])
def test_a_signal_that_is_not_yet_clear_is_solved_exactly(ridges):
    X, y = Population(200, 100, (0.6, 0.5)).sample(3000)
    model = streamed(X, y, k1=ridges[0], k2=ridges[1])
    assert largest_angle(model.x_weights_, equation_2(X, y, *ridges)[1][:, :2]) < 0.01
    other = streamed(X, y, k1=ridges[0], k2=ridges[1], step_size=5)
    assert_array_equal(model.x_weights_, other.x_weights_)


def test_a_clear_signal_is_handed_over_and_loses_little():
    population = Population(100, 100)
    X, y = population.sample(20_000)
    usual, hasty = (population.captured(streamed(X, y, step_size=size)) for size in (1, 30))
    assert hasty < usual - 0.005
    assert usual > 0.995


@unsettled_is_expected
def test_a_weak_pair_is_not_lost_beside_a_strong_one():
    population = Population(60, 1, (0.9, 0.2))
    X, y = population.sample(12_000)
    assert_allclose(population.correlations(streamed(X, y)), [0.9, 0.18], atol=0.03)


@pytest.mark.filterwarnings("ignore:The high training correlations")
def test_fewer_rows_than_columns_still_give_a_model():
    rng = np.random.default_rng(0)
    shared = rng.standard_normal((1100, 2))
    X, y = shared @ rng.standard_normal((2, 2, 150)) + rng.standard_normal((2, 1100, 150))
    assert streamed(X[:100], y[:100]).score(X[100:], y[100:]) > 1.9


@unsettled_is_expected
def test_one_large_cell_does_not_bury_a_quiet_signal():
    """The prior on rare columns must spare those that owe half their variance to one cell."""
    population = Population(20, 1e4, (0.5, 0.4))
    X, y = population.sample(2000)
    X[1500] += 45 * population.mixes[0][0]
    assert population.captured(streamed(X, y, drop_outliers=False)) > 0.9
