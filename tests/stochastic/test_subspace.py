"""Wide dense views: exact within the principal directions, with steps outside them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skcca import CanonicalRidge, StochasticRiemannianCCA

from ..helpers import (
    column_correlations,
    equation_2,
    largest_angle,
    unsettled_is_expected,
    word_pairs,
)
from .populations import Population, streamed


def low_rank_views(n_rows, rank, width):
    rng = np.random.default_rng(0)
    return [view @ rng.standard_normal((rank, width)) for view in Population(rank).sample(n_rows)]


@pytest.mark.parametrize("ridges", [(1e-6, 1e-6), (3e4, 500)])
def test_views_within_the_principal_directions_are_solved_exactly(ridges):
    X, y = low_rank_views(4000, 15, 120)
    model = streamed(X, y, k1=ridges[0], k2=ridges[1], metric_rank=20, batch_size=500)
    expected = X @ equation_2(X, y, *ridges)[1][:, :2]
    assert largest_angle(model.transform(X), expected - expected.mean(axis=0)) < 5e-3


@unsettled_is_expected
def test_steps_find_a_signal_outside_the_principal_directions():
    population = Population(100, 4)
    X, y = population.sample(20_000)
    still, usual = (
        population.captured(streamed(X, y, metric_rank=20, batch_size=500, step_size=size))
        for size in (1e-9, 1)
    )
    assert still < 0.3 and usual > 0.95


@unsettled_is_expected
@pytest.mark.parametrize("metric_rank", ["auto", 20])
def test_a_default_stream_is_free_of_units(metric_rank):
    X, y = Population(60, 4).sample(5000)
    units = 10 ** np.random.default_rng(0).uniform(-4, 4, (2, 60))
    plain, rescaled = (
        streamed(a, b, metric_rank=metric_rank).transform(a)
        for a, b in ((X, y), (X * units[0], y * units[1]))
    )
    assert abs(column_correlations(plain, rescaled)).min() > 0.9999


@unsettled_is_expected
@pytest.mark.parametrize("spread", [1, 1e4])
def test_an_exact_start_tunes_its_ridges_as_canonical_ridge_does(spread):
    X, y = Population(80, spread).sample(400)
    model, exact = streamed(X, y), CanonicalRidge(2).fit(X, y)
    assert_allclose([model.k1_, model.k2_], [exact.k1_, exact.k2_])
    assert_allclose(abs(model.transform(X)), abs(exact.transform(X)), atol=1e-6)


def test_fit_makes_more_passes_only_if_the_first_has_not_settled():
    population = Population(100, 100)
    X, y = population.sample(10_000)
    settled, unsettled = (
        StochasticRiemannianCCA(2, metric_rank=rank, random_state=0).fit(X, y)
        for rank in ("auto", 0)
    )
    assert settled.n_iter_ == 1 < unsettled.n_iter_
    assert min(map(population.captured, (settled, unsettled))) > 0.98
    assert_allclose(settled.canonical_correlations_, column_correlations(*settled.transform(X, y)))


@unsettled_is_expected
def test_without_a_subspace_only_text_gets_the_cautious_ridge():
    for views, share in ((Population(50).sample(3000), 0.1), (word_pairs(3000, 3000), 1.0)):
        X = sparse.csr_array(views[0]).toarray()
        ranges = np.ptp(X, axis=0)
        total = np.sum(X.var(axis=0, ddof=1)[ranges > 0] / ranges[ranges > 0] ** 2)
        assert streamed(*views, metric_rank=0).k1_ == pytest.approx(share * total, rel=1e-3)
