"""Rounding in the input and in the products, and columns that fade away."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skcca import CanonicalRidge, CanonicalRidgeCV
from skcca.datasets import make_paired_views

from ..estimators import EXACT, LINEAR, STREAMING, each, make
from ..helpers import equation_2, stream

SINGLE = {"compute_dtype": np.float32}


@pytest.mark.parametrize(("dtype", "mean"), [(np.float32, 100), (np.float16, 1), (float, 1e11)])
@pytest.mark.parametrize("shape", [(1500, 30), (40, 200)])
@each(["ridge", "probabilistic", "cv"])
def test_the_inputs_rounding_is_not_rank(name, shape, dtype, mean):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(shape[0], 4))
    X = (z @ rng.normal(size=(4, shape[1])) + mean).astype(dtype)
    y = z @ rng.normal(size=(4, 12)) + rng.normal(size=(shape[0], 12))
    model = make(name, None, k=0).fit(X, y)
    assert_allclose(model.canonical_correlations_, equation_2(z, y)[0], atol=1e-3)
    if name in STREAMING:
        assert make(name, None, k=0).merge(stream(make(name, None), X, y, 20)).n_components_ == 4


def test_whole_numbers_at_the_end_of_float32s_digits_still_count(views):
    X, y = np.round(views[0]), views[1]
    model = CanonicalRidge(k1=0, k2=0).fit((X + 1e7).astype(np.float32), y)
    assert_allclose(model.canonical_correlations_, equation_2(X, y)[0], atol=1e-9)


@each(EXACT)
def test_a_sparse_column_with_a_mean_of_1e9_keeps_its_digits(name, views):
    X, y = np.where(abs(views[0]) > 1, views[0], 0), views[1]
    X[:, 0] = views[0][:, 0] + 1e9
    padded = sparse.hstack([sparse.csr_array(X), sparse.csr_array((400, 500))], format="csr")
    model = make(name, k=0).fit(padded, y)
    assert_allclose(model.canonical_correlations_, equation_2(X - X[0], y)[0][:2], atol=1e-6)


def test_sparse_columns_that_sum_to_one_lose_one_rank():
    labels = np.random.default_rng(0).integers(6, size=(2, 20_000))
    X, y = (sparse.csr_array(np.eye(6)[column]) for column in labels)
    weights = np.full(20_000, 0.1)
    assert CanonicalRidge(k1=0, k2=0).fit(X, y, weights).n_components_ == 5


@each([name for name in LINEAR if name in STREAMING])
@pytest.mark.slow
def test_a_column_that_goes_dead_loses_its_weight_until_it_comes_back(name):
    rng, model = np.random.default_rng(0), make(name, k=0, half_life=50)
    for batch in range(60):
        X = rng.normal(size=(1000, 4))
        y = X[:, :2] + rng.normal(size=(1000, 2))
        X[:, 3] *= batch in (0, 59)
        model.partial_fit(X, y)
        if batch in (5, 20, 52, 53, 58):  # by batch 52 its variance would be a denormal number
            assert np.isfinite(model.x_weights_).all() and not model.x_weights_[3].any()
    assert model.x_weights_[3].any() and model.canonical_correlations_.min() > 0.5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spoil", ["nothing", "mean", "first row", "huge", "tiny", "constant"])
def test_single_precision_products_keep_the_correlations(spoil, dtype):
    X, y = make_paired_views(20_000, 12, 9, random_state=0)
    X[:, 0] *= {"huge": 1e25, "tiny": 1e-22, "constant": 0}.get(spoil, 1)
    X[:, 0] += {"mean": 1e4, "constant": 0.1}.get(spoil, 0)
    X[0, 0] += 1e4 * (spoil == "first row")
    X, y, weights = X.astype(dtype), y.astype(dtype), np.linspace(1e-3, 2, 20_000)
    exact = CanonicalRidge(3, k1=0, k2=0).fit(X, y, weights)
    for model in (
        CanonicalRidge(3, k1=0, k2=0, **SINGLE).fit(X, y, weights),
        stream(CanonicalRidge(3, k1=0, k2=0, **SINGLE), X, y, 700, weights),
        CanonicalRidgeCV(3, k1s=[0], k2s=[0], **SINGLE).fit(X, y, weights),
    ):
        error = abs(model.canonical_correlations_ - exact.canonical_correlations_).max()
        assert error < 1e-5 and (error > 1e-12 or spoil in ("huge", "tiny"))
        assert model.x_mean_.dtype == np.float64
        assert model.x_weights_[0].any() == (spoil != "constant")


def test_single_precision_warns_if_it_may_lose_a_direction(views):
    X, y = views
    close = np.column_stack([X[:, 0], X[:, 0] + 1e-5 * y[:, 0]])
    with pytest.warns(UserWarning, match="columns of X are so nearly redundant.*k1"):
        CanonicalRidge(1, k1=0, k2=0, **SINGLE).fit(close, y)
    assert CanonicalRidge(1, k1=0, k2=0).fit(close, y).canonical_correlations_[0] > 0.999
    assert (
        CanonicalRidge(k1=0, k2=0, **SINGLE)
        .fit(X, y.argmax(axis=1), np.full(400, 0.7))
        .n_components_
        == 4
    )


def test_single_precision_still_refuses_nan(views):
    X = views[0].astype(np.float32)
    X[7, 2] = np.nan
    with pytest.raises(ValueError, match="X contains NaN in column 2"):
        CanonicalRidge(**SINGLE).fit(X, views[1])
