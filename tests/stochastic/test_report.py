"""What a stream says of its model is true of new rows, or it warns."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn.exceptions import ConvergenceWarning

from skcca import StochasticRiemannianCCA

from ..estimators import STOCHASTIC, each
from ..helpers import unsettled_is_expected
from .populations import Population, streamed


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    n_rows=st.sampled_from([300, 2000, 10_000]),
    width=st.sampled_from([5, 40, 120]),
    spread=st.sampled_from([1, 1e3]),
    strength=st.sampled_from([0.2, 0.5, 0.9]),
    tails=st.sampled_from([None, 5]),
    metric_rank=st.sampled_from(["auto", 8]),
)
def test_a_poor_model_is_reported_truly_or_with_a_warning(
    seed, n_rows, width, spread, strength, tails, metric_rank
):
    population = Population(width, spread, (strength, 0.8 * strength), seed)
    model = streamed(*population.sample(n_rows, tails), metric_rank=metric_rank)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        error = abs(model.canonical_correlations_.sum() - population.correlations(model).sum())
    assert caught or population.captured(model) >= 0.9 or error < 0.05


@unsettled_is_expected
@each(STOCHASTIC)
def test_the_report_follows_a_model_that_is_still_learning(name):
    errors, truths = [], []
    for seed in range(3):
        population = Population(60, 1, (0.5, 0.4), seed)
        model = StochasticRiemannianCCA(2, solver=name, random_state=seed)
        for _ in range(8):
            truths.append(
                population.correlations(model.partial_fit(*population.sample(1500))).sum()
            )
            errors.append(model.canonical_correlations_.sum() - truths[-1])
    assert np.ptp(truths) > 0.1
    assert abs(np.mean(errors)) < 0.03 and np.std(errors) < 0.07


@unsettled_is_expected
def test_a_short_stream_reports_new_rows_and_not_its_own():
    reported, new, own = np.zeros(3)
    for seed in range(20):
        population = Population(40, 1, (0.7, 0.6), seed)
        X, y = population.sample(500)
        model = streamed(X, y)
        reported += model.canonical_correlations_.sum() / 20
        new += population.correlations(model).sum() / 20
        own += model.score(X, y) / 20
    assert own - new > 0.2
    assert reported == pytest.approx(new, abs=(own - new) / 4)


def test_a_few_waiting_rows_barely_move_the_report():
    population = Population(10)
    model = streamed(*population.sample(4096), batch_size=256)
    before = model.canonical_correlations_
    after = model.partial_fit(*population.sample(2)).canonical_correlations_
    assert_allclose(after, before, atol=0.002)


@each(STOCHASTIC)
@pytest.mark.parametrize("shape", [(40, 3), (300, 100), (20_000, 20)])
def test_noise_gets_a_warning(name, shape):
    model = streamed(*np.random.default_rng(0).standard_normal((2, *shape)), solver=name)
    with pytest.warns(ConvergenceWarning, match="cannot be told from noise.*more rows"):
        assert model.canonical_correlations_.max() < 3 / (shape[0] / 4) ** 0.5


def test_a_rising_stream_warns_until_it_settles():
    population = Population(200, 1, (0.5, 0.4))
    model = streamed(*population.sample(11_000), k1=0, k2=0, metric_rank=0)
    with pytest.warns(ConvergenceWarning, match="has not settled.*metric_rank"):
        assert 0.3 < population.captured(model) < 0.9
    assert population.captured(model.partial_fit(*population.sample(100_000))) > 0.97


def test_an_overfitted_stream_warns():
    population = Population(60, 1, (0.7, 0.6))
    model = streamed(*population.sample(500))
    with pytest.warns(ConvergenceWarning, match="too few rows for its width"):
        assert population.captured(model) < 0.9


@pytest.mark.parametrize("n_rows", [150, 5000])
@unsettled_is_expected
def test_one_signal_is_not_counted_twice(n_rows):
    X, y = Population(6, 100, (0.98,)).sample(n_rows)
    model = streamed(X, y, 3)
    for scores in model.transform(X, y):
        assert_allclose(np.cov(scores.T), np.eye(3), atol=2 / n_rows**0.5)
    assert model.canonical_correlations_[1:].max() < 2 / n_rows**0.5


@pytest.mark.parametrize("seed", range(6))
def test_unrelated_slow_signals_get_a_warning(seed):
    X, y = lfilter([1], [1, -0.995], np.random.default_rng(seed).standard_normal((2, 6000, 8)), 1)
    with pytest.warns(ConvergenceWarning, match="noise|change slowly"):
        assert streamed(X, y, 1).n_components_ == 1


@unsettled_is_expected
def test_a_poor_estimate_erases_no_score():
    X, y = np.random.default_rng(0).standard_normal((2, 2000, 10))
    assert streamed(X, y, 10, correlation_power=1).transform(X).std(axis=0).min() > 0


def test_one_pass_of_fit_is_no_failure_to_converge():
    X, y = Population(10).sample(3000)
    assert StochasticRiemannianCCA(max_iter=1, random_state=0).fit(X, y).n_iter_ == 1


@pytest.mark.parametrize("tails", [5, 10])
def test_an_exact_start_is_checked_on_new_rows_if_they_share_a_scale(tails):
    population = Population(400, rho=(0.1, 0.1))
    model = streamed(*population.sample(1000, tails))
    with pytest.warns(UserWarning, match="cannot be told from noise"):
        assert model.canonical_correlations_.sum() < 0.3
