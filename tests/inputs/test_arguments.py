"""Sample weights and constructor arguments."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ..estimators import ALL, CODERS, EXACT, STOCHASTIC, STREAMING, each, make
from ..helpers import state_of, stream, unsettled_is_expected


@pytest.mark.parametrize("scale", [False, True])
@each(EXACT)
def test_integer_weights_equal_repeated_rows(name, scale, views):
    X, y = views
    counts = np.random.default_rng(0).integers(4, size=400)
    weighted = make(name, k=3.0, scale=scale).fit(X, y, counts)
    repeated = make(name, k=3.0, scale=scale).fit(X.repeat(counts, 0), y.repeat(counts, 0))
    assert_allclose(weighted.transform(X, y), repeated.transform(X, y), atol=1e-9)
    assert weighted.score(X, y, counts) == pytest.approx(
        repeated.score(X.repeat(counts, 0), y.repeat(counts, 0))
    )


@each(STREAMING)
def test_rows_of_weight_zero_are_left_out(name, views):
    X, y = views
    kept = np.arange(400) % 4 > 0
    weighted = stream(make(name), X, y, sample_weight=kept)
    assert_allclose(
        weighted.transform(X), stream(make(name), X[kept], y[kept]).transform(X), atol=1e-9
    )


@each(ALL)
def test_bad_weights_are_refused(name, views):
    model = make(name).fit(*views)
    before = state_of(model)
    one_bad = [np.append(np.ones(399), value) for value in (-1, np.nan, np.inf)]
    for weights in (*one_bad, np.zeros(400), np.ones(399), np.ones((400, 2)), ["a"] * 400):
        for method in ["fit", "score", "partial_fit"][: 2 + (name in STREAMING)]:
            with pytest.raises(ValueError, match="sample_weight"):
                getattr(model, method)(*views, sample_weight=weights)
    assert state_of(model) == before


@each(ALL)
def test_every_argument_is_checked_at_fit(name, views):
    """No argument takes NaN, a negative number or a stray word; no count takes True."""
    counts = {"n_components", "max_iter", "batch_size", "n_iter_no_change", "n_jobs"}
    for argument in make(name).get_params(deep=False):
        values = [np.nan, "nonsense", -1.5] + [True, 2.5] * (argument in counts)
        for value in values:
            model = make(name).set_params(**{argument: value})
            with pytest.raises((TypeError, ValueError), match=argument):
                model.fit(*views)
            if name in STREAMING:
                with pytest.raises((TypeError, ValueError), match=argument):
                    model.partial_fit(views[0][:1], views[1][:1])
            assert not hasattr(model, "n_features_in_")


@pytest.mark.filterwarnings("ignore:fit did not converge")
@unsettled_is_expected
@pytest.mark.parametrize("step_size", [1e-3, 0.1, 10, 1e3])
@each(STOCHASTIC + CODERS)
def test_any_step_size_gives_a_finite_model(name, step_size, views):
    X, y = (np.tile(view, (8, 1)) for view in views)
    model = make(name, step_size=step_size, max_iter=3)
    assert np.isfinite(stream(model, X, y).transform(X)).all()
    assert np.isfinite(model.fit(X, y).transform(X)).all()


@each([*STOCHASTIC, *CODERS])
def test_seeds_repeat_and_the_global_generator_is_left_alone(name, views):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (make(name).fit(*views).transform(views[0]) for _ in range(2))
    assert_array_equal(first, second)
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
