"""Partial canonical ridge, against the same model on residuals that least squares gives."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_selector
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut

from skcca import CanonicalRidge, CanonicalRidgeCV, metrics
from skcca._core.confounds import PartialScatter
from skcca._inputs.reading import read_new

from ..estimators import each, make
from ..helpers import chance_is_expected, pooled_correlations, stream

FIRST = [0, 1, 2]
SOLVERS = ["ridge", "iterative"]


def study(n_rows=120, widths=(6, 4), seed=0):
    """The first three columns of X drive both views, which also share two signals."""
    rng = np.random.default_rng(seed)
    causes = rng.standard_normal((n_rows, 5))
    X, y = (causes @ rng.normal(size=(5, d)) + rng.normal(size=(n_rows, d)) for d in widths)
    return np.hstack([causes[:, :3] * [10, 1, 0.1] + [50, 0, 0], X]), y


def residuals(X, y, train=slice(None)):
    design = np.column_stack([np.ones(len(X)), X[:, :3]])
    return [v - design @ np.linalg.lstsq(design[train], v[train], None)[0] for v in (X[:, 3:], y)]


def assert_same_scores(found, expected, atol=1e-7):
    for own, other in zip(found, expected, strict=True):
        assert_allclose(own, other, atol=atol)


@each(SOLVERS)
@pytest.mark.filterwarnings("ignore:The high training correlations")
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("widths", "params"),
    [
        ((6, 4), {"k": 0}),
        ((6, 4), {"k": np.inf, "correlation_power": 1}),
        ((150, 4), {"k": "oas", "scale": True}),
        ((150, 130), {"k": 300.0}),
    ],
)
def test_new_rows_lose_the_training_rows_regression(name, container, widths, params):
    (X, y), params = study(120, widths), params | {"readout": "training"}
    model = make(name, confounds=FIRST, **params).fit(container(X[:100]), container(y[:100]))
    left = residuals(X, y, slice(100))
    plain = make("ridge", **params).fit(left[0][:100], left[1][:100])
    scores = model.transform(container(X), container(y))
    assert_same_scores(scores, plain.transform(*left))
    assert model.score(X[100:], y[100:]) == pytest.approx(plain.score(*(v[100:] for v in left)))
    assert_allclose(model.x_loadings_, np.vstack([np.zeros((3, 2)), plain.x_loadings_]), atol=1e-8)
    assert_allclose(model.y_loadings_, plain.y_loadings_, atol=1e-8)
    assert_allclose(model.predict(X) - model.y_mean_, plain.predict(left[0]), atol=1e-6)
    assert_allclose(model.predict(X), X @ model.coef_.T + model.intercept_, atol=1e-8)
    centred = X - model.x_mean_
    y_scores = (y - model.y_mean_) @ model.y_weights_ + centred[:, :3] @ model.y_confound_weights_
    assert_same_scores(scores, (centred @ model.x_weights_, y_scores))
    for metric in (metrics.variance_explained, metrics.redundancy):
        expected = metric(plain, *(view[:100] for view in left))
        assert_same_scores(metric(model, container(X[:100]), container(y[:100])), expected)


def test_exact_partial_cca_captures_all_the_correlation():
    model = make("ridge", k=0, confounds=FIRST).fit(*study())
    assert metrics.proportion_of_correlation_captured(model, *study()) == pytest.approx(1)


@each(SOLVERS)
def test_streams_merges_and_weights_agree_with_fit(name):
    X, y = study()
    counts = np.arange(120) % 3
    weighted = make(name, confounds=FIRST).fit(X, y, sample_weight=counts)
    X, y = X.repeat(counts, axis=0), y.repeat(counts, axis=0)
    halves = [make(name).fit(X[i::2], y[i::2]) for i in (0, 1)]
    resumed = pickle.loads(pickle.dumps(stream(make(name, confounds=FIRST), X[:50], y[:50], 1)))
    for model in (
        weighted,
        resumed.partial_fit(X[50:], y[50:]),
        make(name, confounds=FIRST).merge(halves[0]).merge(halves[1]),
        make(name).fit(X, y).set_params(confounds=FIRST),
    ):
        assert_same_scores(model.transform(X, y), weighted.transform(X, y))
        assert_same_scores(
            model.set_params(k1=1.0, k2=1.0).transform(X, y),
            make("ridge", k=1.0).fit(*residuals(X, y)).transform(*residuals(X, y)),
        )
        model.set_params(k1="auto", k2="auto")


def test_dask_chunks_may_differ_between_the_views():
    da, (X, y) = pytest.importorskip("dask.array"), study()
    lazy = da.from_array(X, (50, 4)), da.from_array(y, (35, 4))
    expected = make("ridge", confounds=FIRST).fit(X, y).transform(X, y)
    model = make("ridge", confounds=FIRST).fit(*lazy)
    for pair in (lazy, (X, lazy[1]), (lazy[0], y)):
        assert_same_scores(model.transform(*pair), expected)


@each(SOLVERS)
def test_unused_sparse_columns_leave_the_confounds_their_weights(name):
    X, y = study(3000)
    wide = [sparse.hstack([sparse.csr_array((3000, 300)), view], format="csr") for view in (X, y)]
    model = make(name, k=1.0, confounds=slice(300, 303)).fit(*wide)
    assert_same_scores(
        model.transform(*wide),
        make("ridge", k=1.0).fit(*residuals(X, y)).transform(*residuals(X, y)),
    )


@pytest.mark.parametrize("solver", ["dense", "iterative"])
@pytest.mark.parametrize(
    ("widths", "container"), [((6, 4), np.asarray), ((70, 4), sparse.csr_array)]
)
def test_each_fold_learns_its_own_regression(solver, widths, container):
    (X, y), grid = study(60, widths), {"k1": [30.0, 300.0], "k2": [3.0]}
    search = CanonicalRidgeCV(
        2, k1s=grid["k1"], k2s=3.0, cv=3, confounds=FIRST, solver=solver, tol=1e-9
    )
    stock = GridSearchCV(CanonicalRidge(2, confounds=FIRST), grid, cv=3).fit(X, y)
    found = search.fit(container(X), y).cv_results_
    assert_allclose(found["split1_test_score"], stock.cv_results_["split1_test_score"], atol=1e-6)
    best = CanonicalRidge(2, confounds=FIRST, **search.best_params_)
    pooled = pooled_correlations(best, X, y, KFold(3).split(X))
    assert search.best_score_ == pytest.approx(pooled.sum(), abs=1e-6)
    assert_same_scores(search.transform(X, y), best.fit(X, y).transform(X, y), 1e-5)


@chance_is_expected
def test_leave_one_out_pools_the_residual_scores():
    X, y = study(25)
    fits = (
        (make("ridge", 1, k=1.0, confounds=FIRST).fit(X[a], y[a]), b)
        for a, b in LeaveOneOut().split(X)
    )
    u, v = np.array([np.ravel(model.transform(X[b], y[b])) for model, b in fits]).T
    search = CanonicalRidgeCV(1, k1s=1.0, k2s=1.0, cv=LeaveOneOut(), confounds=FIRST).fit(X, y)
    assert search.best_score_ == pytest.approx(u @ v / np.linalg.norm(u) / np.linalg.norm(v))


@each([*SOLVERS, "cv"])
@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-6), (np.float32, 1e-3)])
@pytest.mark.parametrize("widths", [(6, 4), (150, 4)])
def test_redundant_confounds_and_explained_columns_change_nothing(name, dtype, atol, widths):
    X, y = study(120, widths)
    params = {"k": 0 if widths[0] < 100 else 50.0, "scale": True}
    expected = make(name, confounds=FIRST, **params).fit(X, y)
    explained = X[:, :3] @ [[0.3], [-7], [11]] + 5
    more = np.hstack([X, np.ones((120, 1)), X[:, :1] / 3, explained]).astype(dtype)
    other = np.hstack([y, explained]).astype(dtype)
    model = make(name, confounds=[*FIRST, -3, -2], **params).fit(more, other)
    assert_same_scores(model.transform(more, other), expected.transform(X, y), atol)
    assert not model.x_weights_[-1].any() and not model.y_weights_[-1].any()
    assert {scores.dtype for scores in model.transform(more, other)} == {np.dtype(dtype)}


@each(SOLVERS)
def test_confounds_may_dwarf_the_signal(name):
    """A repeated column must not then pass for one more direction."""
    X, y = study()
    left = residuals(X, y)
    X[:, 3:] += 1e3 * X[:, :1]
    y = np.hstack([y, y[:, :1] / 3]) + 1e3 * X[:, 1:2]
    model = make(name, 4, k=0, confounds=FIRST, tol=1e-4).fit(X, y)
    assert_allclose(model.canonical_correlations_, metrics.canonical_correlations(*left), atol=1e-5)
    assert make("ridge", None, k=0, confounds=FIRST).fit(X, y).n_components_ == 4


def test_the_sum_of_squares_survives_a_column_that_is_nearly_explained():
    X, y = study()
    X[:, 3] = X[:, 1] + 1e-5 * X[:, 3]
    scatter = PartialScatter.fitted(
        read_new(X, y, None, "auto")[1].statistics().scatter(), np.array(FIRST)
    )[0]
    left = residuals(X, y)[0]
    unit = np.append(np.zeros(3), 1 / np.linalg.norm(left, axis=0))
    assert scatter.sum_of_squares(0, unit) == pytest.approx(np.sum(np.corrcoef(left.T) ** 2), 1e-4)


@pytest.fixture
def table():
    X, y = study()
    return pd.DataFrame(X, columns=["c_age", "c_sex", "c_site", *"abcdef"]), y


@pytest.mark.parametrize(
    "selector",
    [
        ["c_site", "c_age", "c_sex"],
        pd.Index(["c_age", "c_sex", "c_site"]),
        np.array([-9, 1, 2, 2]),
        slice(3),
        slice("c_age", "c_site"),
        np.arange(9) < 3,
        make_column_selector("^c_"),
    ],
)
@each(["ridge", "cv"])
def test_every_column_selector_is_understood(name, selector, table):
    model = pickle.loads(pickle.dumps(make(name, confounds=selector).fit(*table)))
    assert_array_equal(model.confounds_, FIRST)
    with pytest.raises(ValueError, match=r"confounds.*transform\(X, y\)"):
        model.transform_y(table[1])


def test_one_column_or_none_may_be_selected(table):
    for selector, expected in (("c_sex", [1]), (1, [1]), ([], []), (None, [])):
        assert make("ridge", confounds=selector).fit(*table).confounds_.tolist() == expected


@each(["ridge", "cv"])
@pytest.mark.parametrize(
    "selector", [["height"], [9], [True, False], slice(None), [0.5], np.ones((120, 2)), [0, "a"]]
)
def test_a_bad_selector_is_refused(name, selector, table):
    with pytest.raises(ValueError, match="confounds"):
        make(name, confounds=selector).fit(*table)


def test_text_and_coded_categories_point_to_the_encoder(table):
    X, y = table
    for site in (["north", "south"] * 60, pd.Categorical([1, 2, 3] * 40)):
        with pytest.raises(ValueError, match=r"confounds.*'c_site'.*OneHotEncoder"):
            make("ridge", confounds="c_site").fit(X.assign(c_site=site), y)


def test_confounds_that_leave_nothing_are_named():
    X, y = study()
    with pytest.raises(ValueError, match="3 confounds leave nothing of 4 rows"):
        make("ridge", confounds=FIRST).fit(X[:4], y[:4])
    with pytest.raises(ValueError, match="confounds explain all of y"):
        make("ridge", confounds=FIRST).fit(X, X[:, :2])
    with pytest.raises(ValueError, match="maximum of 1"):
        make("ridge", confounds=slice(8)).partial_fit(X, y)
    early = make("ridge", confounds=FIRST).partial_fit(X[:3], y[:3])
    with pytest.raises(NotFittedError, match="confounds"):
        early.transform(X)
    assert early.partial_fit(X[3:], y[3:]).n_components_ == 2


def test_confounds_use_up_rows():
    X, y = (view[:13] for view in study())
    y[:, 0] = X[:, 3] + 1e-3 * y[:, 0]
    make("ridge", k=0).fit(X[:, 3:], y)
    with pytest.warns(UserWarning, match="cannot be told from noise"):
        make("ridge", k=0, confounds=FIRST).fit(X, y)


def test_a_callable_cannot_change_in_mid_stream(table):
    model = make("ridge", confounds=make_column_selector("^c_")).partial_fit(*table)
    with pytest.raises(ValueError, match="of this batch"):
        model.set_params(confounds=lambda X: [0]).partial_fit(*table)
    with pytest.raises(ValueError, match="needs X"):
        make("ridge").fit(*table).set_params(confounds=lambda X: [0]).transform(table[0])
