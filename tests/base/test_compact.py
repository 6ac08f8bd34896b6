import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from skcca import CanonicalRidge, MultiviewCCA, ProbabilisticCanonicalRidge

from ..estimators import ALL, LINEAR, STREAMING, each, make
from ..helpers import blobs, state_of, word_pairs

COMPACTING = [name for name in ALL if name != "deep"]


def reloaded(model):
    return pickle.loads(pickle.dumps(model))


def arrays_in(value):
    if isinstance(value, dict):
        value = tuple(value.values())
    if isinstance(value, tuple):
        return [array for item in value for array in arrays_in(item)]
    return [value] if isinstance(value, np.ndarray) else []


@each(COMPACTING)
@pytest.mark.parametrize("labelled", [False, True])
def test_a_stored_compact_copy_serves_as_the_model_does(name, labelled, views):
    X, y = blobs(400, 6, 3) if labelled else views
    model = make(name, target_type="labels" if labelled else "auto").fit(X, y)
    before, compact = state_of(model), reloaded(model.compact())
    assert type(compact) is type(model) and state_of(model) == before
    for rows in (X, X[:1], sparse.csr_array(X[:1])):
        assert_allclose(compact.transform(rows), model.transform(rows), atol=1e-12)
    assert_array_equal(compact.predict(X), model.predict(X))
    assert compact.score(X, y) == pytest.approx(model.score(X, y), abs=1e-12)
    assert_array_equal(compact.get_feature_names_out(), model.get_feature_names_out())
    if labelled:
        assert_allclose(compact.predict_proba(X), model.predict_proba(X), atol=1e-12)
    if name in LINEAR:
        for attribute in ("x_weights_", "y_weights_", "y_mean_", "coef_", "intercept_"):
            assert_allclose(getattr(compact, attribute), getattr(model, attribute), atol=1e-12)


@each([name for name in COMPACTING if name in STREAMING])
def test_it_says_why_it_cannot_learn_and_loses_nothing(name, views):
    compact = make(name).fit(*views).compact()
    before = state_of(compact)
    calls = [
        lambda: compact.partial_fit(*views),
        lambda: compact.inverse_transform(np.zeros((1, 2))),
        lambda: compact.set_params(n_components=1),
        lambda: compact.compact(align_to=compact),
    ]
    if hasattr(compact, "merge"):
        calls += [lambda: compact.merge(make(name).fit(*views)), lambda: make(name).merge(compact)]
    for call in calls:
        with pytest.raises(ValueError, match="is a compact copy"):
            call()
    assert state_of(compact) == before and not hasattr(compact, "feature_importances_")
    assert type(compact).__name__ in compact._repr_html_()
    assert state_of(compact.compact()) == before


def test_it_can_be_cloned_or_fitted_afresh(views):
    compact = CanonicalRidge(2).fit(*views).compact()
    for model in (clone(compact), compact):
        assert model.fit(*views).partial_fit(*views).n_samples_seen_ == 800


@each(["ridge", "probabilistic", "preconditioned", "selective", "online", "multiview"])
@pytest.mark.filterwarnings("ignore")
def test_it_holds_no_value_of_any_row(name):
    rng = np.random.default_rng(0)
    X, y = (sparse.random_array((40, 300), density=0.3, rng=rng, format="csr") for _ in "xy")
    model = make(name, k=10.0).partial_fit(X, y)

    def holds_rows(model):
        return any(np.isin(own, X.data).any() for own in arrays_in(model.__getstate__()))

    assert holds_rows(model) and not holds_rows(model.compact())
    assert model.compact().score(X, y) == pytest.approx(model.score(X, y))


def test_its_size_is_near_that_of_the_weights():
    X, y = word_pairs(3000, 1000)
    model = CanonicalRidge(16).fit(X, y)
    size = model.x_weights_.nbytes + model.y_weights_.nbytes
    assert len(state_of(model.compact(align_to=model))) < 1.7 * size
    assert len(state_of(model.compact(dtype=np.float32))) < 0.9 * size


@each(COMPACTING)
def test_single_precision_keeps_large_means(name, views):
    X, y = views[0] + 1e7, views[1]
    model = make(name).fit(X, y)
    assert_allclose(model.compact(dtype="float32").transform(X), model.transform(X), atol=1e-3)


@pytest.mark.parametrize("fault", ["cancelling", "tiny", "huge"])
def test_single_precision_is_refused_where_it_would_spoil_the_scores(fault, views):
    X, y = views
    X = {"tiny": X * 1e-50, "huge": X * 1e50}.get(fault, X[:, [5, 5]] + [0, 1e-6] * y[:, :1])
    with pytest.raises(ValueError, match="dtype=float32 would spoil"):
        CanonicalRidge(1, k1=0, k2=0).fit(X, y).compact(dtype=np.float32)


def test_confounds_and_powers_are_kept(views):
    model = CanonicalRidge(2, confounds=[5], correlation_power=1.5).fit(*views)
    assert_allclose(reloaded(model.compact()).transform(*views), model.transform(*views))


def test_the_likelihood_is_kept(views):
    model = ProbabilisticCanonicalRidge(2).fit(*views)
    assert_allclose(reloaded(model.compact()).score_samples(*views), model.score_samples(*views))


def test_rows_may_still_lack_a_view(views):
    X, y = views
    model = MultiviewCCA(2, views={"a": [0, 1], "b": [4, 2]}, confounds=[3]).fit(X, y)
    gaps = np.where((np.arange(400) % 2 == 0)[:, None] & (np.arange(6) < 2), np.nan, X)
    assert_allclose(reloaded(model.compact()).predict(gaps), model.predict(gaps))
    assert_allclose(model.transform(gaps)[1::2], model.transform(X[1::2]))


def test_it_does_not_follow_the_model_that_it_came_from(views):
    X, y = map(pd.DataFrame, views)
    model = CanonicalRidge(2).set_output(transform="pandas").fit(X, y)
    compact, expected = model.compact(), deepcopy(model).transform(X)
    model.set_output(transform="default").set_params(k1=50).partial_fit(X + 1, y)
    pd.testing.assert_frame_equal(compact.transform(X), expected)


def test_bad_arguments_are_explained(views):
    with pytest.raises(NotFittedError):
        CanonicalRidge(2).compact()
    with pytest.raises(ValueError, match="dtype must be"):
        CanonicalRidge(2).fit(*views).compact(dtype=np.float16)
