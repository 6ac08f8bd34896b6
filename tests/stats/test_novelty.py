"""novelty_test, against leverages that are computed by really leaving rows out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcca import CanonicalRidge, MultiviewCCA
from skcca.stats import novelty_test

pytestmark = pytest.mark.filterwarnings("ignore:The high training correlations")


def rows(n_rows, width, seed=0):
    rng = np.random.default_rng(seed)
    shared = rng.standard_normal((n_rows, 2))
    return shared @ rng.standard_normal((2, width)) + rng.standard_normal((n_rows, width)), shared


def leverage(train, new, k, n_confounds):
    known, other = (np.c_[np.ones(len(part)), part[:, :n_confounds]] for part in (train, new))
    slopes = np.linalg.lstsq(known, train[:, n_confounds:], rcond=None)[0]
    train, new = train[:, n_confounds:] - known @ slopes, new[:, n_confounds:] - other @ slopes
    inverse = np.linalg.inv(train.T @ train + k * np.eye(train.shape[1]))
    return np.einsum("ij,jk,ik->i", new, inverse, new)


@pytest.mark.parametrize(("width", "k"), [(8, 0), (8, 20), (70, 1e-3), (70, 50)])
@pytest.mark.parametrize("n_confounds", [0, 2])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_p_values_rank_a_row_among_those_left_out(width, k, n_confounds, store):
    X, y = rows(60, width)
    train, new = X[:30], X[30:]
    model = CanonicalRidge(1, k1=k, confounds=slice(n_confounds)).fit(train, y[:30])
    found = novelty_test(model, store(train), store(new))
    expected = leverage(train, new, k, n_confounds)
    left_out = [leverage(np.delete(train, i, 0), train[[i]], k, n_confounds) for i in range(30)]
    assert_allclose(found.leverage, expected, rtol=1e-6)
    assert_allclose(found.p_value, (1 + (np.array(left_out) >= expected).sum(axis=0)) / 31)


@pytest.mark.parametrize("k", ["auto", 0, np.inf])
@pytest.mark.parametrize("width", [10, 300])
def test_clean_rows_keep_the_level_and_odd_ones_are_found_through_a_pipeline(k, width):
    X, y = rows(1200, width)
    model = make_pipeline(StandardScaler(), CanonicalRidge(1, k1=k)).fit(X[:200], y[:200])
    clean, odd = (novelty_test(model, X[:200], new).p_value for new in (X[200:], X[200:] + 9))
    assert 0.01 < np.mean(clean <= 0.05) < 0.11 and np.mean(odd <= 0.05) > 0.95


def test_a_default_model_is_free_of_units():
    X, y = rows(80, 20)
    units = np.geomspace(1e-6, 1e6, 20)
    plain, scaled = (
        novelty_test(CanonicalRidge().fit(v[:50], y[:50]), v[:50], v[50:]) for v in (X, X * units)
    )
    assert_allclose(scaled.to_frame(), plain.to_frame(), rtol=1e-6)


def test_bad_input_is_named():
    X, y = rows(50, 6)
    with pytest.raises(TypeError, match="two views"):
        novelty_test(MultiviewCCA().fit(X, y), X, X)
    with pytest.raises(ValueError, match="features"):
        novelty_test(CanonicalRidge().fit(X, y), X, X[:, :3])
    with pytest.raises(ValueError, match="constant"):
        novelty_test(CanonicalRidge().fit(X, y), X[:1], X)
