"""Cholesky's route to a dense solve agrees with the spectral one, and gives way where it must."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skcca import CanonicalRidge
from skcca._core import linalg
from skcca._ridge import whitening
from skcca._ridge.problem import Regulariser

from ..helpers import chance_is_expected, equation_2, largest_angle


def factorise_everything(monkeypatch):
    for module in (whitening, linalg):
        monkeypatch.setattr(module, "SCIPY_SIZE", 0)


def factor_views(n_rows, widths, seed=0):
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n_rows, 3))
    return [
        factors @ rng.standard_normal((3, d)) + rng.standard_normal((n_rows, d)) for d in widths
    ]


SPOILERS = {
    "plain": lambda X: X,
    "graded": lambda X: X * np.geomspace(1e-6, 1e6, X.shape[1]),
    "repeated": lambda X: np.hstack([X, X[:, :5], np.ones((len(X), 1))]),
    "large and repeated": lambda X: 1e6 * np.hstack([X, X[:, :5]]),
    "sparse": lambda X: sparse.csr_array(X * (X > 2)),
}


@chance_is_expected
@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
@pytest.mark.parametrize("n_rows", [400, 110, 50])
@pytest.mark.parametrize(
    "params", [{"k1": 1, "k2": 1}, {"k1": np.inf, "k2": 0}, {"k1": "oas", "k2": 1, "scale": True}]
)
def test_both_routes_give_one_model(spoil, n_rows, params, monkeypatch):
    X, y = factor_views(n_rows + 20, (90, 30))
    X, weights = spoil(X), np.random.default_rng(0).uniform(0.5, 2, n_rows)
    spectral = CanonicalRidge(3, **params).fit(X[20:], y[20:], weights)
    expected = spectral.transform(X), spectral.predict(X)
    factorise_everything(monkeypatch)
    model = CanonicalRidge(3, **params).fit(X[20:], y[20:], weights)
    assert_allclose(model.singular_values_, spectral.singular_values_, rtol=1e-9)
    if spectral.singular_values_[0] < 1 - 1e-6:  # or else the pairs tie
        assert_allclose(model.transform(X), expected[0], atol=1e-6)
        assert_allclose(model.predict(X), expected[1], atol=1e-6)


@pytest.mark.parametrize(
    ("n_rows", "spoiler", "route"),
    [
        (400, "graded", "CholeskyWhitening"),
        (50, "repeated", "KernelWhitening"),
        (400, "large and repeated", "SpectralWhitening"),
        (50, "graded", "SpectralWhitening"),
    ],
)
def test_the_route_and_its_counts(n_rows, spoiler, route, monkeypatch):
    X, y = factor_views(n_rows, (90, 3))
    scatter = CanonicalRidge().partial_fit(SPOILERS[spoiler](X), y)._learned.state.scatter()
    ridge = Regulariser.of(scatter.marginals, 0, 9.0)
    axes = whitening.whitening(scatter, 0, ridge)
    factorise_everything(monkeypatch)
    found = whitening.whitening(scatter, 0, ridge)
    assert type(found).__name__ == route
    assert found.df() == pytest.approx(axes.df())
    if spoiler != "graded":  # whose small eigenvalues are lost beside the large ones
        assert_allclose(np.sort(found.hat()), np.sort(axes.hat()))


def test_components_beyond_the_rank_are_still_zero(monkeypatch):
    factorise_everything(monkeypatch)
    X, y = factor_views(300, (2, 40))
    with pytest.warns(UserWarning, match=r"rank of the data \(2\)"):
        assert not CanonicalRidge(3).fit(np.tile(X, 20), y).x_weights_[:, 2].any()


def test_views_that_are_large_enough_to_factorise():
    X, y = factor_views(1500, (540, 510))
    values, weights = equation_2(X, y, 30, 30)[:2]
    model = CanonicalRidge(3, k1=30, k2=30).fit(X, y)
    assert_allclose(model.singular_values_, values[:3], rtol=1e-10)
    assert largest_angle(model.x_weights_, weights[:, :3]) < 1e-7
