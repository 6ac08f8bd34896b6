import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.covariance import oas
from sklearn.cross_decomposition import PLSSVD
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression

from skcca import CanonicalRidge
from skcca.datasets import make_paired_views

from ..helpers import (
    allocating_less_than,
    chance_is_expected,
    column_correlations,
    equation_2,
    largest_angle,
    state_of,
    stream,
)

SHAPES = {
    "tall": (200, 7, 5),
    "wide": (25, 60, 40),
    "wide X": (25, 60, 4),
    "just wide": (20, 12, 11),
}


def test_life_cycle_savings_match_r(data_file):
    table = pd.read_csv(data_file("life_cycle_savings.csv"))
    model = CanonicalRidge(k1=0, k2=0).fit(table[["pop15", "pop75"]], table[["sr", "dpi", "ddpi"]])
    assert_allclose(model.canonical_correlations_, [0.8247966, 0.3652762], atol=1e-6)


def test_mmreg_matches_ucla(data_file):
    table = pd.read_csv(data_file("mmreg.csv"))
    model = CanonicalRidge(k1=0, k2=0).fit(table.iloc[:, :3], table.iloc[:, -5:])
    assert_allclose(model.canonical_correlations_, [0.4640861, 0.1675092, 0.1039911], atol=1e-6)


def test_nutrimouse_matches_the_whitening_vignette(data_file):
    genes, lipids = (pd.read_csv(data_file(f"nutrimouse_{name}.csv")) for name in ("gene", "lipid"))
    model = CanonicalRidge(3, k1=7.427284, k2=7.427284, scale=True).fit(genes, lipids)
    assert_allclose(model.singular_values_, [0.9605276, 0.9476499, 0.9264859], atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("ridges", [(1.0, 1.0), (0.1, 300.0)])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scale", [False, True])
@chance_is_expected
def test_matches_equation_2(shape, ridges, container, scale):
    X, y = make_paired_views(*shape, random_state=0)
    X[X < 0] = 0
    model = CanonicalRidge(3, k1=ridges[0], k2=ridges[1], scale=scale).fit(
        container(X), container(y)
    )
    units = [view.std(axis=0, ddof=1) if scale else 1.0 for view in (X, y)]
    values, directions = equation_2(X / units[0], y / units[1], *ridges)
    assert_allclose(model.singular_values_, values[:3], rtol=1e-8)
    assert_allclose(
        abs(column_correlations(model.transform(X), X / units[0] @ directions[:, :3])), 1
    )
    assert_allclose(np.std(model.transform(X, y), axis=1, ddof=1), 1)
    correlations = column_correlations(*model.transform(X, y))
    assert_allclose(model.canonical_correlations_, correlations)
    assert (correlations >= values[:3] - 1e-8).all()


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@chance_is_expected
def test_infinite_ridges_give_pls(shape):
    X, y = make_paired_views(*shape, random_state=0)
    model = CanonicalRidge(3, k1=np.inf, k2=np.inf).fit(X, y)
    pls = PLSSVD(3, scale=False).fit(X, y)
    for ours, theirs in ((model.x_weights_, pls.x_weights_), (model.y_weights_, pls.y_weights_)):
        assert_allclose(abs(ours / np.linalg.norm(ours, axis=0)), abs(theirs), atol=1e-9)


def test_labels_without_a_ridge_give_lda():
    X, labels = load_wine(return_X_y=True)
    model = CanonicalRidge(k1=0, k2=0, target_type="labels").fit(X, labels)
    assert model.n_components_ == 2
    assert (
        largest_angle(model.x_weights_, LinearDiscriminantAnalysis().fit(X, labels).scalings_)
        < 1e-7
    )
    assert (model.predict(X) == labels).mean() > 0.98


@pytest.mark.parametrize("shape", [(200, 7, 5), (25, 60, 5)])
@chance_is_expected
def test_one_huge_column_does_not_drown_the_rest_under_a_ridge(shape):
    X, y = make_paired_views(*shape, random_state=0)
    large, huge = X.copy(), X.copy()
    large[:, 3] *= 1e3  # already as good as unpenalised
    huge[:, 3] *= 1e9
    assert_allclose(
        CanonicalRidge(k1=1, k2=1).fit(huge, y).singular_values_,
        equation_2(large, y, 1, 1)[0],
        atol=1e-6,
    )


@given(
    seed=st.integers(0, 1000),
    shape=st.sampled_from([(40, 3, 2), (12, 20, 3), (30, 14, 14), (9000, 3, 2)]),
    n_parts=st.integers(1, 7),
    half_life=st.sampled_from([None, 25.0]),
)
@chance_is_expected
def test_any_cut_and_any_merge_order_equal_fit(seed, shape, n_parts, half_life):
    rng = np.random.default_rng(seed)
    X, y = make_paired_views(*shape, correlations=(0.9, 0.5), random_state=seed)
    X, weights = X + 100, rng.uniform(0.5, 2, len(X))
    cuts = np.sort(rng.choice(np.arange(1, len(X)), n_parts - 1, replace=False))
    parts = [
        stream(
            CanonicalRidge(2, half_life=half_life), X[i], y[i], rng.integers(len(i)) + 1, weights[i]
        )
        for i in np.split(np.arange(len(X)), cuts)
    ]
    if half_life is None:  # with forgetting, only the grouping is free
        rng.shuffle(parts)
    while len(parts) > 1:
        at = rng.integers(len(parts) - 1)
        parts[at].merge(parts.pop(at + 1))
    whole = CanonicalRidge(2, half_life=half_life).fit(X, y, weights)
    assert parts[0].n_samples_seen_ == len(X)
    assert_allclose(parts[0].transform(X, y), whole.transform(X, y), atol=1e-9, rtol=0)


def test_half_life_equals_geometric_weights(views):
    weights = 0.5 ** (np.arange(400)[::-1] / 70)
    streamed = stream(CanonicalRidge(half_life=70), *views, 33)
    assert_allclose(streamed.x_weights_, CanonicalRidge().fit(*views, weights).x_weights_)


def test_parameters_change_without_the_data(views):
    model = stream(CanonicalRidge(1), *views)
    assert model.n_components_ == 1
    new = {"n_components": 3, "k1": 50.0, "k2": np.inf, "scale": True}
    assert_allclose(
        model.set_params(**new).x_weights_, CanonicalRidge(**new).fit(*views).x_weights_
    )


@pytest.mark.parametrize("n_rows", [300, 30])
@chance_is_expected
def test_oas_is_scikit_learns_shrinkage_and_streams(n_rows):
    X, y = make_paired_views(n_rows, 40, 25, kind="planted", random_state=0)
    model = stream(CanonicalRidge(2, k1="oas", k2="oas"), X, y, 7)
    for view, k in ((X, model.k1_), (y, model.k2_)):
        shrinkage = oas(view)[1]
        assert k == pytest.approx(shrinkage / (1 - shrinkage) * n_rows * view.var(axis=0).mean())


def test_regressions_are_least_squares_on_the_scores(views):
    X, y = views
    model = CanonicalRidge(2, k1=500, k2=500, scale=True, readout="training").fit(X + 7, y - 3)
    scores = model.transform(X + 7)
    assert_allclose(model.predict(X + 7), LinearRegression().fit(scores, y - 3).predict(scores))
    assert_allclose(model.predict(X), X @ model.coef_.T + model.intercept_)
    assert_allclose(
        model.inverse_transform(scores), LinearRegression().fit(scores, X + 7).predict(scores)
    )
    assert_allclose(model.y_loadings_, np.corrcoef(y.T, model.transform_y(y).T)[:5, 5:])


def test_one_continuous_column_gives_linear_regression(views):
    X, y = views[0], views[1][:, 0]
    model, reference = CanonicalRidge(k1=0, k2=0).fit(X, y), LinearRegression().fit(X, y)
    assert_allclose(model.coef_, reference.coef_)
    assert_allclose(model.predict(X), reference.predict(X))
    assert model.fit(X, y[:, None]).predict(X).shape == (400, 1)


def test_weights_that_sum_to_one_are_reliability_weights(views):
    plain = CanonicalRidge(k1=0, k2=0).fit(*views)
    weighted = CanonicalRidge(k1=0, k2=0).fit(*views, np.full(400, 1 / 400))
    assert_allclose(weighted.x_weights_, plain.x_weights_)


def test_very_sparse_views_equal_dense_ones():
    X = sparse.random_array((3000, 200), density=0.005, format="csr", random_state=0)
    y = X[:, :100] + sparse.random_array((3000, 100), density=0.005, random_state=1)
    ours, dense = CanonicalRidge(3).fit(X, y), CanonicalRidge(3).fit(X.toarray(), y.toarray())
    assert_allclose(ours.transform(X), dense.transform(X), atol=1e-8)


def test_memmap_is_read_in_blocks(tmp_path):
    data = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (200_000, 60))
    data[:] = np.random.default_rng(0).standard_normal(data.shape, dtype=np.float32)
    with allocating_less_than(30):
        assert CanonicalRidge(2).fit(data[:, :30], data[:, 30:]).n_samples_seen_ == 200_000


def test_a_wide_fit_holds_two_scatter_matrices_and_a_block():
    data = np.random.default_rng(0).standard_normal((7500, 1500))
    with allocating_less_than(72):  # a scatter takes 18 MB, and a block 25 MB
        CanonicalRidge(2).fit(data[:, :750], data[:, 750:])


@pytest.mark.parametrize("is_fitted", [False, True])
def test_merging_and_streaming_on_leave_the_other_model_alone(views, is_fitted):
    model, other = CanonicalRidge(), CanonicalRidge().fit(*views)
    before = state_of(other)
    (model.fit(*views) if is_fitted else model).merge(other).partial_fit(*views).transform(*views)
    assert state_of(other) == before


def test_merge_into_an_unfitted_model_and_refusals(views):
    X, y = views
    model = CanonicalRidge().fit(X, y)
    assert_allclose(CanonicalRidge().merge(model).x_weights_, model.x_weights_)
    with pytest.raises(TypeError, match="other"):
        model.merge(PLSSVD())
    with pytest.raises(ValueError, match="half_life"):
        model.merge(CanonicalRidge(half_life=9).fit(X, y))
    with pytest.raises(ValueError, match="classes"):
        CanonicalRidge().fit(X, np.where(y[:, 0] > 0, "a", "b")).merge(
            CanonicalRidge().fit(X, np.arange(400) % 3)
        )
