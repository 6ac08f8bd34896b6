"""The pickle of a model that fit made holds no training row, and a checkpoint loses nothing."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone

from skcca import CanonicalRidge
from skcca._core.rows import Rows, block_weights, stand_ins
from skcca.pipeline import TwoViewPipeline, make_streaming_pipeline

from ..estimators import ALL, CODERS, STREAMING, SUMMARISED, each, make
from ..helpers import blobs, chance_is_expected, unsettled_is_expected

RESUMING = [name for name in SUMMARISED if name in STREAMING]


def reloaded(model):
    return pickle.loads(pickle.dumps(model))


def n_rows_in(stored, X):
    """Count the rows that have most of their cells in a pickle, as they came or centred."""
    rows = (
        row[given != 0]
        for view in (X, X - X.mean(axis=0))
        for row, given in zip(view, X, strict=True)
    )
    return sum(np.mean([cell.tobytes()[2:] in stored for cell in row]) > 0.7 for row in rows)


@pytest.mark.parametrize(("width", "density"), [(8, 1), (150, 1), (150, 0.4)])
@each(ALL)
@chance_is_expected
@unsettled_is_expected
def test_no_row_is_stored_after_fit(name, width, density):
    X, y = blobs(60, width, 3)
    X *= np.random.default_rng(0).random(X.shape) < density
    model = make(name, target_type="labels").fit(X if density == 1 else sparse.csr_array(X), y)
    assert n_rows_in(pickle.dumps(model), X) == 0
    assert_allclose(reloaded(model).predict_proba(X), model.predict_proba(X), atol=1e-12)
    assert_allclose(reloaded(reloaded(model)).transform(X), model.transform(X), atol=1e-12)


@given(seed=st.integers(0, 10**6), half_life=st.sampled_from([None, 0.1, 5.0]))
def test_stand_ins_have_the_moments_of_the_rows_and_depend_on_nothing_else(seed, half_life):
    rng = np.random.default_rng(seed)
    both, weights = rng.normal(size=(12, 30)) * 10 ** rng.uniform(-5, 5, 30), rng.uniform(1, 3, 12)
    both[:, 4] = 0.3

    def made(rows, weights):
        return np.hstack(stand_ins(Rows((rows[:, :20], rows[:, 20:]), weights), half_life).views)

    found, faded = made(both, weights), block_weights([Rows((both,), weights)], half_life)
    units = abs(both).max(axis=0)
    assert_allclose(*(faded @ rows / units for rows in (found, both)), atol=1e-12)
    assert_allclose(
        *(np.cov(r.T / units[:, None], aweights=faded) for r in (found, both)), atol=1e-10
    )
    assert (found[:, 4] == 0.3).all()
    if half_life is None:  # other rows with those moments give the same, up to each axis's sign
        first, second = (made(rows, np.ones(12)) for rows in (both, both[rng.permutation(12)]))
        sizes = (
            abs(rows[1:] - rows[0] + (rows[0] - both.mean(axis=0)) * 12**0.5 / (12**0.5 + 1))
            for rows in (first, second)
        )
        assert_allclose(*(size / units for size in sizes), atol=1e-7)


@pytest.mark.parametrize("n_later", [10, 300])
@pytest.mark.parametrize("params", [{}, {"half_life": 50}])
@each(RESUMING)
@chance_is_expected
def test_a_wide_dense_model_resumes_and_merges_as_if_it_had_its_rows(name, params, n_later):
    X, y = blobs(40 + n_later, 90, 4)
    X[20:30], y[20:30], y[:40] = X[:10], y[:10], np.where(y[:40] == "3", "0", y[:40])
    y[20:30], weights = y[:10], np.arange(40) % 3 + 1.0
    model = make(name, target_type="labels", **params).fit(X[:40], y[:40], weights)
    later = clone(model).fit(sparse.csr_array(X[40:]), y[40:])
    for change in (
        lambda m: m.partial_fit(X[40:], y[40:], classes=np.unique(y)),
        lambda m: copy.deepcopy(later).merge(m),
        lambda m: m.set_params(n_components=1),
    ):
        found, expected = change(reloaded(model)), change(copy.deepcopy(model))
        assert_allclose(found.transform(X), expected.transform(X), atol=1e-6)
        assert np.mean(found.predict(X) == expected.predict(X)) > 0.98


@each(RESUMING)
@chance_is_expected
def test_a_sparse_model_names_partial_fit_but_its_copies_and_checkpoints_resume(name):
    X, y = blobs(60, 150, 3)
    X = sparse.csr_array(X * (X > 1))
    model = make(name).fit(X, y)
    for attempt in (
        lambda m: m.partial_fit(X, y),
        lambda m: make(name).merge(m),
        lambda m: m.set_params(n_components=1).transform(X),
    ):
        with pytest.raises(ValueError, match="begin with partial_fit"):
            attempt(reloaded(model))
    assert reloaded(copy.copy(model).set_params(n_components=1)).transform(X).shape == (60, 1)
    others = copy.deepcopy(model), copy.copy(model), reloaded(make(name).partial_fit(X, y))
    expected = model.partial_fit(X[:9], y[:9]).transform(X)
    for other in others:
        assert_allclose(other.partial_fit(X[:9], y[:9]).transform(X), expected, atol=1e-7)


@each([name for name in STREAMING if name not in SUMMARISED])
@unsettled_is_expected
def test_a_stochastic_fit_resumes_from_a_pickle_and_a_deep_copy_loses_nothing(name):
    X, y = blobs(1200, 6, 3, noise=0.5)
    model = make(name, 6 if name in CODERS else 2, target_type="labels").fit(X[:600], y[:600])
    loaded, copied = reloaded(model), copy.deepcopy(model)
    found = [m.partial_fit(X[600:], y[600:]).predict_proba(X) for m in (model, copied, loaded)]
    assert_array_equal(found[0], found[1])
    assert np.mean(found[0].argmax(axis=1) == found[2].argmax(axis=1)) > 0.95


@pytest.mark.parametrize("wrap", [lambda model: model, TwoViewPipeline, make_streaming_pipeline])
@chance_is_expected
def test_a_metadata_request_takes_no_rows_into_a_compact_copy_or_a_clone(wrap):
    X, y = blobs(40, 100, 3)
    with config_context(enable_metadata_routing=True):
        model = wrap(CanonicalRidge().set_fit_request(sample_weight=True))
        model.set_score_request(sample_weight=True).partial_fit(X, y)
        assert n_rows_in(pickle.dumps(model), X) >= 40
        assert n_rows_in(pickle.dumps(model.compact()), X) == 0
        assert model.compact().get_metadata_routing().consumes("fit", ["sample_weight"])
        if isinstance(model, CanonicalRidge):
            assert n_rows_in(pickle.dumps(clone(model)), X) == 0
