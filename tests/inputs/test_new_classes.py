"""Classes that a stream or a shard did not foresee."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from skcca import SparseCovarianceCoder, StochasticRiemannianCCA

from ..estimators import STREAMING, SUMMARISED, each, make
from ..helpers import stream, unsettled_is_expected

MERGING = [name for name in SUMMARISED if name != "cv"]


def late_classes(n_early, n_late=1500, seed=0):
    """Classes "b" and "d" come first. The new ones sort before, between and after them."""
    rng = np.random.default_rng(seed)
    codes = np.r_[rng.choice([1, 3], n_early), rng.integers(5, size=n_late)]
    X = 2 * rng.standard_normal((5, 12))[codes] + rng.standard_normal((len(codes), 12))
    return X, np.array(["a", "b", "c", "d", "eleven"])[codes]


@each(MERGING)
@pytest.mark.parametrize("n_early", [10, 5000])
@pytest.mark.parametrize("half_life", [None, 900])
def test_an_exact_stream_or_merge_equals_fit(name, n_early, half_life):
    X, y = late_classes(n_early)
    # The corrected probabilities have a temperature only where the rows are at hand.
    params = {"half_life": half_life, "readout": "training"}
    whole, early, merged, late = (make(name, 1, **params, target_type="labels") for _ in range(4))
    early.partial_fit(X[:n_early], y[:n_early].astype("U1"))
    late.fit(X[n_early:][y[n_early:] != "b"], y[n_early:][y[n_early:] != "b"])
    merged.merge(early).merge(late)
    kept = (np.arange(len(y)) < n_early) | (y != "b")
    assert_allclose(
        merged.predict_proba(X), whole.fit(X[kept], y[kept]).predict_proba(X), atol=1e-7
    )
    early.partial_fit(X[n_early:], y[n_early:], classes=["eleven", "c", "a"])
    assert_array_equal(early.classes_, np.unique(y))
    assert_allclose(early.predict_proba(X), whole.fit(X, y).predict_proba(X), atol=1e-7)
    assert_array_equal(*(model.set_params(readout="auto").predict(X) for model in (early, whole)))


def test_sparse_moments_take_new_classes():
    rng = np.random.default_rng(0)
    y = np.r_[rng.choice([1, 3], 60_000), rng.integers(5, size=500)]
    X = sparse.csr_array(
        (rng.random(len(y)), 40 * y + rng.integers(60, size=len(y)), np.arange(len(y) + 1)),
        (len(y), 3000),
    )
    model = make("ridge").partial_fit(X[:60_000], y[:60_000])
    assert type(model._learned.state.moments).__name__ == "SparseMoments"
    model.partial_fit(X[60_000:], y[60_000:], classes=range(5))
    assert_allclose(model.transform(X), make("ridge").fit(X, y).transform(X), atol=1e-8)


def check_new_classes_are_learned(model, n_early, n_seeds=1):
    """The reference is a stream that was told of every class from the start."""
    accuracies = []
    for seed in range(n_seeds):
        X, y = late_classes(n_early, 3000, seed)
        foreseen = stream(clone(model), X[:-500], y[:-500], 500, classes=set(y))
        grown = pickle.loads(pickle.dumps(clone(model).partial_fit(X[:n_early], y[:n_early])))
        stream(grown, X[n_early:-500], y[n_early:-500], 500, classes=set(y))
        accuracies.append([np.mean(own.predict(X[-500:]) == y[-500:]) for own in (grown, foreseen)])
    found, best = np.mean(accuracies, axis=0)
    assert found > max(best - 0.05, 0.6)


@each([name for name in STREAMING if name not in MERGING])
@pytest.mark.parametrize("n_early", [20, 2500])
@unsettled_is_expected
def test_a_stochastic_stream_learns_new_classes(name, n_early):
    """On sorted rows, RSG+ varies by 0.3 from run to run, whether or not it knew the classes."""
    check_new_classes_are_learned(make(name), n_early, 20 if name == "rsg+" else 1)


@pytest.mark.parametrize("noise", ["low_rank", "diagonal"])
@pytest.mark.parametrize("solver", ["online", "gradient"])
def test_every_form_of_noise_takes_new_classes(noise, solver):
    check_new_classes_are_learned(
        SparseCovarianceCoder(noise=noise, solver=solver, random_state=0), 2500
    )


@unsettled_is_expected
def test_a_low_rank_metric_takes_new_classes():
    check_new_classes_are_learned(StochasticRiemannianCCA(metric_rank=1, random_state=0), 2500)


@each(["preconditioned", "rsg+"])
@unsettled_is_expected
def test_a_stream_may_begin_with_one_class(name):
    X, y = late_classes(0, 3000)
    model = make(name, None).partial_fit(X[y == "c"], y[y == "c"])
    assert np.mean(stream(model, X, y, 500, classes=set(y)).predict(X) == y) > 0.8


def test_a_users_encoder_of_y_cannot_grow():
    nn, (X, y) = pytest.importorskip("torch.nn"), late_classes(200)
    model = make("deep", 1, y_encoder=nn.Linear(2, 8)).partial_fit(X[:200], y[:200])
    with pytest.raises(ValueError, match="y_encoder"):
        model.partial_fit(X, y, classes=set(y))
