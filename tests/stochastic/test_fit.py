"""The exact passes of fit, on rows that are kept and on rows that are read again."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skcca import StochasticRiemannianCCA
from skcca._stochastic import refining

from ..helpers import chance_is_expected, equation_2, largest_angle, word_pairs
from .populations import Population


@pytest.fixture(params=["kept", "reread"])
def either_way(request, monkeypatch):
    if request.param == "reread":
        monkeypatch.setattr(refining, "_KEPT_BYTES", 0)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("metric_rank", ["auto", 0, 10])
def test_fit_does_not_stop_on_a_plateau(metric_rank):
    """In a poor metric, the objective creeps for a long time before the quiet signal appears."""
    X, y = Population(40, 100).sample(3000)
    model = StochasticRiemannianCCA(
        2, k1=0, k2=0, metric_rank=metric_rank, max_iter=300, random_state=0
    )
    expected = equation_2(X, y)[0][:2]
    assert_allclose(model.fit(X + 1e4, y).canonical_correlations_, expected, rtol=1e-5)
    assert model.objective_history_[-1] == pytest.approx(expected.sum(), rel=1e-5)


@pytest.mark.usefixtures("either_way")
def test_weighted_sparse_rows_with_unused_columns():
    X, y = (view.toarray() for view in word_pairs(1500, 60))
    counts = np.random.default_rng(0).integers(3, size=1500)
    padded = sparse.hstack([sparse.csr_array((1500, 3000)), sparse.csr_array(X)], format="csr")
    model = StochasticRiemannianCCA(3, k1=5, k2=5, tol=1e-12, max_iter=100, random_state=0).fit(
        padded, y, counts
    )
    expected = equation_2(X.repeat(counts, axis=0), y.repeat(counts, axis=0), 5, 5)[1][:, :3]
    assert not model.x_weights_[:3000].any()
    assert largest_angle(model.x_weights_[3000:], expected) < 1e-3


@chance_is_expected
@pytest.mark.usefixtures("either_way")
def test_weights_stay_in_the_span_of_few_rows():
    X, y = Population(120).sample(40)
    model = StochasticRiemannianCCA(1, k1=0.1, k2=1e3, tol=1e-10, max_iter=500, random_state=0)
    expected = equation_2(X, y[:, :2], 0.1, 1e3)[1][:, :1]
    assert largest_angle(model.fit(X, y[:, :2]).x_weights_, expected) < 1e-3


@pytest.mark.parametrize("ridge", [0, 500, np.inf])
def test_a_stream_goes_on_from_the_exact_solution(ridge):
    X, y = Population(30, 4).sample(3001)
    model = StochasticRiemannianCCA(2, k1=ridge, k2=ridge, random_state=0).fit(X[1:], y[1:])
    before = model.transform(X)
    assert (model.partial_fit(X[:1], y[:1]).transform(X) - before).std() < 0.03


@pytest.mark.parametrize("weight", [1e-17, 1e12])
def test_the_size_of_equal_weights_does_not_matter(weight):
    X, y = Population(4).sample(2000)
    for method in (StochasticRiemannianCCA.fit, StochasticRiemannianCCA.partial_fit):
        plain, weighted = (
            method(StochasticRiemannianCCA(2, k1=0, k2=0, random_state=0), X, y, sample_weight=own)
            for own in (None, np.full(2000, weight))
        )
        assert_allclose(weighted.canonical_correlations_, plain.canonical_correlations_, atol=1e-6)
