"""Values that are awkward for floating point, and data without enough rank."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

from ..estimators import (
    ALL,
    CODERS,
    CONVERGENT,
    EXACT,
    LINEAR,
    PAIRED,
    STOCHASTIC,
    STREAMING,
    each,
    make,
)
from ..helpers import (
    allocating_less_than,
    chance_is_expected,
    column_correlations,
    equation_2,
    stream,
    unsettled_is_expected,
)


def converged(name, n_components=3, **params):
    return make(name, n_components, **params, **({"tol": 1e-13} if name in STOCHASTIC else {}))


@each(["ridge", "probabilistic", *STOCHASTIC, "online"])
@pytest.mark.slow
def test_long_uint8_stream_equals_float64(name):
    rng = np.random.default_rng(0)
    X = rng.integers(256, size=(500_000, 3), dtype=np.uint8)
    y = X[:, :2] // 2 + rng.integers(128, size=(500_000, 2), dtype=np.uint8)
    params = {} if name in EXACT else {"batch_size": 5000}
    small, large = (
        stream(make(name, **params), a, b, 50_000) for a, b in [(X, y), (X * 1.0, y * 1.0)]
    )
    assert_array_equal(small.transform(X[:50]), large.transform(X[:50]))
    assert_allclose(small.x_mean_, X.mean(axis=0))


@each(ALL)
def test_a_mean_of_1e9_changes_nothing(name, views):
    X, y = ((view + 1e9) - 1e9 for view in views)
    ways = [lambda a, b: make(name).fit(a, b)]
    ways += [lambda a, b: stream(make(name), a, b, 70)] * (name in STREAMING)
    for train in ways:
        plain, shifted = train(X, y), train(X + 1e9, y + 1e9)
        if name in LINEAR:
            assert_allclose(
                shifted.canonical_correlations_, plain.canonical_correlations_, atol=1e-6
            )
        tolerance = 0.01 if name == "deep" else 1e-3  # float32 training amplifies the rounding
        assert shifted.score(X + 1e9, y + 1e9) == pytest.approx(plain.score(X, y), abs=tolerance)


@pytest.mark.parametrize("params", [{"k": 0}, {"k": 5.0, "scale": True}], ids=["k=0", "scale"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@each(CONVERGENT)
def test_units_of_columns_do_not_matter(name, dtype, params, views):
    X, y = views
    units = np.array([1e-8, 1e8, 1, 1, 1e-8, 1e8] if dtype == np.float64 else [1e4, 1, 1, 1, 1, 1])
    expected = converged(name, 5, **params).fit(X, y)
    model = converged(name, 5, **params).fit(
        (X * units).astype(dtype), (y * units[:5]).astype(dtype)
    )
    assert_allclose(model.canonical_correlations_, expected.canonical_correlations_, atol=1e-5)


@each([name for name in STREAMING if name != "deep"])
def test_units_do_not_matter_to_a_scaled_stream(name, views):
    X, y = views
    units = np.array([1e-8, 1e8, 1, 1, 1e-8, 1e8])
    plain, scaled = (stream(make(name, scale=True), a, y) for a in (X, X * units))
    assert_allclose(scaled.transform(X * units), plain.transform(X), atol=1e-5)


@each(ALL)
def test_float32_gives_float32_from_float64_state(name, views):
    X, y = (view.astype(np.float32) for view in views)
    model = make(name).fit(X, y)
    scores = model.transform(X)
    assert scores.dtype == model.predict(X).dtype == np.float32
    assert model.inverse_transform(scores).dtype == np.float32
    assert_allclose(model.x_mean_, X.mean(axis=0, dtype=np.float64), atol=1e-12)
    assert_array_equal(model.x_mean_, make(name).fit(X.astype(float), y.astype(float)).x_mean_)


@each(CONVERGENT)
def test_constant_and_repeated_columns_change_nothing(name, views):
    X, y = views
    padded = [np.column_stack([np.full(400, 0.1), view, view[:, :2]]) for view in views]
    model = converged(name, k=0).fit(*padded)
    assert_allclose(model.canonical_correlations_, equation_2(X, y)[0][:3], atol=1e-6)


@each(LINEAR + CODERS)
def test_constant_columns_get_weight_zero(name, views):
    X, y = (np.column_stack([np.full(400, 0.1), view]) for view in views)
    models = [make(name).fit(X, y)] + ([stream(make(name), X, y, 33)] if name != "cv" else [])
    for model in models:
        parts = (
            (model.x_weights_, model.y_weights_)
            if name in LINEAR
            else (model.x_components_.T, model.y_components_.T)
        )
        assert not parts[0][0].any() and not parts[1][0].any()


@pytest.mark.parametrize("case", ["X", "y", "one class"])
@each(ALL)
def test_a_constant_view_is_an_error(name, case, views):
    X, y = views
    X = np.full_like(X, 0.1) if case == "X" else X
    y = {"X": y, "y": np.full_like(y, 0.1), "one class": np.array(["a"] * 400)}[case]
    message = "X is constant" if case == "X" else "y is constant"
    with pytest.raises(ValueError, match=message):
        make(name, 1).fit(X, y)
    if name in STREAMING:
        model = stream(make(name, 1), X, y)
        with pytest.raises(ValueError, match=message):
            model.transform(X)


@each(LINEAR)
def test_more_components_than_columns_state_the_maximum(name, views):
    for method in ("fit", "partial_fit")[: 1 + (name in STREAMING)]:
        with pytest.raises(ValueError, match="maximum of 5"):
            getattr(make(name, 6), method)(*views)


@each(CODERS)
def test_dictionaries_may_be_overcomplete(name, views):
    assert make(name, 20).fit(*views).transform(views[0]).shape == (400, 20)


@each(LINEAR)
def test_components_beyond_the_rank_are_zero_with_a_warning(name, views):
    X, y = views[0], views[1][:, [0, 1, 0, 1]]
    with pytest.warns(UserWarning, match=r"above the rank of the data \(2\)"):
        model = make(name, 4).fit(X, y)
    for scores in model.transform(X, y):
        assert scores.shape == (400, 4)
        assert scores[:, :2].any(axis=0).all() and not scores[:, 2:].any()


@each(CONVERGENT)
def test_correlations_that_the_shape_forces_warn(name):
    X, y = np.random.default_rng(0).standard_normal((2, 20, 10))
    with pytest.warns(UserWarning, match="cannot be told from noise"):
        make(name, k=0).fit(X, y)


@pytest.mark.parametrize("widths", [(300, 300), (400, 2)])
@each([*EXACT, "preconditioned"])
def test_wide_noise_warns_and_a_signal_in_as_many_columns_does_not(name, widths):
    X, y = (np.random.default_rng(seed).standard_normal((50, w)) for seed, w in enumerate(widths))
    with warnings.catch_warnings(record=True, action="always") as caught:
        make(name, k=1.0).fit(X, y)
    assert any("high training correlations cannot be told" in str(w.message) for w in caught)
    signal = np.random.default_rng(2).standard_normal((50, 1))
    assert make(name, k=1e3).fit(X + 3 * signal, y + 3 * signal).n_components_ == 2


@each(CONVERGENT)
def test_components_come_strongest_first(name):
    noise = np.random.default_rng(0).standard_normal((300, 6))
    basis = np.linalg.qr(noise - noise.mean(axis=0))[0]
    rho = np.array([0.3, 0.6, 0.9])
    X, y = basis[:, :3], basis[:, :3] * rho + basis[:, 3:] * np.sqrt(1 - rho**2)
    model = converged(name, k=0).fit(X, y)
    assert_allclose(model.canonical_correlations_, rho[::-1], atol=1e-8)
    assert_allclose(column_correlations(*model.transform(X, y)), rho[::-1], atol=1e-8)


@each(CONVERGENT)
def test_order_of_rows_and_columns_does_not_change_the_scores(name, views):
    X, y = views
    order = np.random.default_rng(0).permutation(400)
    expected = converged(name, k=1.0).fit(X, y).transform(X, y)
    model = converged(name, k=1.0).fit(X[order, ::-1], y[order, ::-1])
    assert_allclose(model.transform(X[:, ::-1], y[:, ::-1]), expected, atol=1e-5)


@pytest.mark.parametrize("widths", [(20_000, 30), (10_000, 10_000)])
@each([*LINEAR, "multiview", *CODERS])
@chance_is_expected
@unsettled_is_expected
@pytest.mark.slow
def test_60_rows_of_20000_columns_need_little_memory(name, widths):
    rng = np.random.default_rng(0)
    X, y = (rng.standard_normal((60, width)) for width in widths)
    replay_buffer = (name in CODERS) * X.nbytes / 1e6
    with allocating_less_than(100 + replay_buffer):
        assert np.isfinite(make(name, k=100.0).fit(X, y).transform(X)).all()
    if name in STREAMING:
        with allocating_less_than(100):
            assert np.isfinite(stream(make(name, k=100.0), X, y, 10).transform(X)).all()


@pytest.mark.parametrize("scale", [1e160, 1e300])
@each(ALL)
def test_values_whose_squares_overflow_are_refused(name, scale, views):
    X, y = views
    with pytest.raises(ValueError, match="X has values too large"):
        make(name).fit(X * scale, y)
    with pytest.raises(ValueError, match="y has values too large"):
        make(name).fit(X, y * scale)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
@each([*LINEAR, "multiview", *CODERS])
def test_extreme_but_representable_units_work(name, scale, views):
    X, y = views
    params = {} if name in CODERS else {"k": 0}
    model, plain = make(name, **params).fit(X * scale, y * scale), make(name, **params).fit(X, y)
    assert_allclose(model.transform(X * scale), plain.transform(X), atol=1e-4)


@each(PAIRED)
def test_one_row_cannot_be_scored_by_correlation(name, views):
    X, y = views
    model = make(name).fit(X, y)
    if name == "probabilistic":
        assert model.score(X[:1], y[:1]) == pytest.approx(model.score_samples(X, y)[0])
    else:
        with pytest.raises(ValueError, match="at least 2 rows"):
            model.score(X[:1], y[:1])


@each(CODERS)
def test_a_penalty_that_zeroes_every_code_warns(name, views):
    X, y = views
    with pytest.warns(UserWarning, match="Every code is zero"):
        model = make(name, alpha=1e6, transform_alpha=1e6).fit(X, y)
    assert not model.transform(X).any()
    assert r2_score(y, model.predict(X)) > -1e-9  # from the linear readout, or else the mean
