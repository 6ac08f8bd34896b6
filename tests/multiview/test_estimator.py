from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from sklearn.base import clone
from sklearn.compose import make_column_selector
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV

from skcca import CanonicalRidge, MultiviewCCA, SparseCCA
from skcca._multiview import solve

from ..helpers import blobs, column_correlations, residuals, state_of, three_views

VIEWS = {"a": slice(0, 5), "b": slice(5, 9), "c": slice(9, 15)}


@pytest.fixture
def X():
    return three_views(200, (5, 4, 6))


def model_of(n_components=2, **params):
    return MultiviewCCA(n_components, **{"views": VIEWS} | params)


def eigenproblem(X, ridges, design):
    """Return the eigenvalues, largest first, and each view's part of their scores."""
    X = X - X.mean(axis=0)
    owner = np.repeat(range(3), [len(X.T[own]) for own in VIEWS.values()])
    within = X.T @ X * (owner == owner[:, None]) + np.diag(np.array(ridges)[owner])
    values, vectors = linalg.eigh(X.T @ X * design[np.ix_(owner, owner)], within)
    return values[::-1], [X[:, own] @ vectors[own, ::-1] for own in VIEWS.values()]


def lacking(X, view, rows=slice(None)):
    X = X.copy()
    X[rows, VIEWS[view]] = np.nan
    return X


@pytest.mark.parametrize(
    ("method", "ridge", "published"),
    [
        ("sumcor", 0, [1.2599399, 0.6932001]),
        ("sumcor", 10, [1.0256973, 0.4858441]),
        ("maxvar", 10, [1.9047364, 1.2230884]),
    ],
)
def test_russetts_countries(method, ridge, published, data_file):
    views = {
        "agriculture": ["gini", "farm", "rent"],
        "industry": ["gnpr", "labo"],
        "politics": ["inst", "ecks", "death", "demostab", "dictator"],
    }
    table = pd.read_csv(data_file("russett.csv"))
    model = MultiviewCCA(2, views=views, ridge=ridge, method=method, scale=True).fit(table)
    assert_allclose(model.eigenvalues_, published, atol=1e-6, rtol=0)


@settings(max_examples=30)
@given(
    seed=st.integers(0, 999),
    method=st.sampled_from(["sumcor", "maxvar"]),
    ridges=st.tuples(*[st.sampled_from([0.0, 1.0, 500.0])] * 3),
    links=st.tuples(st.floats(0.1, 3), st.floats(0.1, 3), st.sampled_from([0.0, 1.0])),
)
def test_it_solves_the_stated_eigenproblem(seed, method, ridges, links):
    X, design = three_views(60, (5, 4, 6), seed), np.zeros((3, 3))
    design[np.triu_indices(3, 1)] = links
    design += design.T
    ridge = dict(zip(VIEWS, ridges, strict=True))
    model = model_of(method=method, ridge=ridge, design=design).fit(X)
    values, parts = eigenproblem(X, ridges, design + np.eye(3) * (method == "maxvar"))
    assert_allclose(model.eigenvalues_, values[:2])
    found = [*model.transform_views(X).values(), model.transform(X)]
    for scores, expected in zip(found, [*parts, sum(parts)], strict=True):
        assert_allclose(abs(column_correlations(scores, expected[:, :2])), 1)
        assert_allclose(scores.std(axis=0, ddof=1), 1)


@pytest.mark.parametrize("ridge", [0.0, 30.0, "auto"])
def test_two_views_are_canonical_ridge(ridge, views):
    expected = CanonicalRidge(3, k1=ridge, k2=ridge).fit(*views)
    joined = MultiviewCCA(3, views={"X": slice(0, 6), "Y": slice(6, None)}, ridge=ridge)
    for model in (MultiviewCCA(3, ridge=ridge).fit(*views), joined.fit(np.hstack(views))):
        assert_allclose(model.eigenvalues_, expected.singular_values_)
        first, second = model.weights_.values()
        assert_allclose(first, expected.x_weights_)
        assert_allclose(second, expected.y_weights_)
    assert joined.score(np.hstack(views)) == pytest.approx(expected.score(*views))


def test_two_sparse_views_are_sparse_cca(views):
    model = MultiviewCCA(2, n_nonzero={"X": 3, "y": [2, 1]}).fit(*views)
    expected = SparseCCA(n_nonzero_x=3, n_nonzero_y=[2, 1]).fit(*views)
    assert_allclose(model.weights_["X"], expected.x_weights_)


@pytest.mark.parametrize("method", ["sumcor", "maxvar"])
def test_the_iterative_solver_agrees_with_the_eigenproblem(method, monkeypatch):
    X = three_views(400, (50, 40, 60))
    views = {"a": slice(0, 50), "b": slice(50, 90), "c": slice(90, None)}
    expected = MultiviewCCA(2, views=views, method=method).fit(X)
    monkeypatch.setattr(solve, "_DENSE_RANK", 0)
    monkeypatch.setattr(solve, "_TRIAL_COST", 1e6)
    monkeypatch.delattr(solve, "solve_densely")
    model = clone(expected).fit(X)
    assert_allclose(model.eigenvalues_, expected.eigenvalues_, rtol=1e-5)
    assert_allclose(model.transform(X), expected.transform(X), atol=0.02)


@pytest.mark.parametrize("method", ["sumcor", "maxvar"])
def test_counts_find_the_columns_that_three_wide_views_share(method):
    rng = np.random.default_rng(0)
    X, used = rng.standard_normal((120, 900)), [3, 77, 310, 420, 599, 888]
    X[:, used] += rng.standard_normal((120, 1))
    views = {"a": slice(0, 300), "b": slice(300, 600), "c": slice(600, 900)}
    model = MultiviewCCA(views=views, method=method, n_nonzero={"a": 2, "b": 3, "c": 1}).fit(X)
    assert np.flatnonzero(np.vstack(list(model.weights_.values()))).tolist() == used


def test_attributes_and_score_are_plain_correlations(X):
    design = pd.DataFrame([[0, 0, 1], [0, 0, 2], [1, 2, 0]], [*"cba"], [*"cba"])
    model = model_of(design=design, n_nonzero=3).fit(X[:100])
    scores = model.transform_views(X[:100])
    for name, own in VIEWS.items():
        assert_allclose((X[:100] - model.x_mean_)[:, own] @ model.weights_[name], scores[name])
        expected = np.corrcoef(X[:100, own].T, scores[name].T)[:-2, -2:]
        assert_allclose(model.loadings_[name], expected)
    for (i, a), (j, b) in combinations(enumerate(scores.values()), 2):
        assert_allclose(model.correlations_[:, i, j], column_correlations(a, b))
    a, b, c = model.transform_views(X[100:]).values()
    linked = column_correlations(a, b).sum(), column_correlations(a, c).sum()
    assert model.score(X[100:]) == pytest.approx(np.mean(linked))
    assert model.score(lacking(X, "c")[100:]) == pytest.approx(linked[0])
    with pytest.raises(ValueError, match="No linked pair"):
        model.score(lacking(X, "a"))


def test_every_selector_gives_one_model_and_other_columns_are_ignored(X):
    table = pd.DataFrame(X, columns=[f"{n}{i}" for i, n in enumerate("aaaaabbbbcccccc")])
    table = table.assign(unused=np.nan, name="a sample", day=pd.Timestamp(0))
    views = {"a": [4, 3, 2, 1, 0], "b": make_column_selector("^b"), "c": table.columns[9:15]}
    model, expected = model_of(views=views).fit(table), model_of().fit(X)
    assert_allclose(model.transform(table), expected.transform(X))
    assert_allclose(model.weights_["a"], expected.weights_["a"][::-1])
    named = pl.DataFrame(X).with_columns(name=pl.lit("a sample"))
    assert model_of().partial_fit(named).score(named) == pytest.approx(expected.score(X))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_row_that_lacks_a_view_gets_the_consensus_of_the_rest(container, X):
    model = model_of(ridge=0).fit(X)
    a, b, c = (part[:, :2] for part in eigenproblem(X, [0] * 3, 1 - np.eye(3))[1])
    signs = np.sign(column_correlations(a, model.transform(X)))
    gappy = container(lacking(lacking(X, "c", slice(0, 120)), "a", slice(60, 120)))
    found = np.asarray(model.transform(gappy))
    for rows, total in ((slice(0, 60), a + b), (slice(60, 120), b), (slice(120, 200), a + b + c)):
        assert_allclose(found[rows], (signs * total / total.std(axis=0, ddof=1))[rows])
    assert_array_equal(
        np.isnan(model.transform_views(gappy)["c"]).all(axis=1), np.arange(200) < 120
    )


@pytest.mark.parametrize("missing", [None, "b"])
def test_the_readout_is_that_of_the_views_that_a_row_has(missing):
    X, labels = blobs(600, 15, 3, noise=3.0)
    new = X if missing is None else lacking(X, missing)
    model = model_of(None, readout="training", target_type="labels").fit(X, labels)
    scores = model.transform(new)
    expected = LinearDiscriminantAnalysis().fit(scores, labels).predict_proba(scores)
    assert scores.shape[1] == 2
    assert_allclose(model.predict_proba(new), expected, atol=0.005)
    y = X[:, [0, 6]] + np.random.default_rng(1).standard_normal((600, 2))
    scores = model.set_params(n_components=2, target_type="auto").fit(X, y).transform(new)
    assert_allclose(model.predict(new), LinearRegression().fit(scores, y).predict(scores))


@pytest.mark.parametrize("n_nonzero", [None, 2])
def test_confounds_are_regressed_out_of_every_view(n_nonzero, X):
    rng = np.random.default_rng(1)
    batch, y = rng.standard_normal((200, 2)), X[:, :3] + rng.standard_normal((200, 3))
    X, y = X + batch @ rng.normal(0, 3, (2, 15)), y + batch @ rng.normal(0, 3, (2, 3))
    model = model_of(confounds=[15, 16], n_nonzero=n_nonzero, ridge=5.0, scale=True).fit(
        np.hstack([X, batch]), y
    )
    clean = residuals(X, batch), residuals(y, batch)
    expected = (
        model_of(n_nonzero=n_nonzero, ridge=5.0, scale=True).fit(*clean).transform_views(*clean)
    )
    for name, scores in model.transform_views(np.hstack([X, batch]), y).items():
        assert_allclose(scores, expected[name], atol=1e-9)


@pytest.mark.parametrize("n_nonzero", [None, 2])
def test_streams_shards_and_sparse_input_give_one_model(n_nonzero, X):
    streamed, first, second, thin = (model_of(n_nonzero=n_nonzero) for _ in range(4))
    for row in X:
        streamed.partial_fit(row[None])
    first.fit(X[:70]).merge(second.partial_fit(X[70:]))
    expected = clone(first).fit(X).transform(X)
    for model in (streamed, first, thin.fit(sparse.csr_array(X))):
        assert_allclose(model.transform(X), expected, atol=1e-9)


def test_a_stock_search_tunes_counts_without_y(X):
    X = np.hstack([X, np.random.default_rng(1).standard_normal((200, 90))])
    views = {
        name: [*range(15)[own], *range(15 + i, 105, 3)]
        for i, (name, own) in enumerate(VIEWS.items())
    }
    search = GridSearchCV(model_of(views=views), {"n_nonzero": [1, 4, None]}, cv=3).fit(X)
    assert search.best_params_ == {"n_nonzero": 4}
    assert not hasattr(search.best_estimator_, "predict")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"views": {"a": [0, 1], "b": [1, 2]}}, r"views\['b'\] and views\['a'\] overlap"),
        ({"views": {"a": [0, 1], "b": []}}, r"views\['b'\] is empty"),
        ({"views": {"a": [0, 1], "b": [2, 99]}}, r"views\['b'\]"),
        ({"views": {"a": [0, 1], "b": ["age"]}}, r"views\['b'\]"),
        ({"views": {"a": [0, 1], "y": [2, 3]}}, "kept for y"),
        ({"views": [[0, 1], [2, 3]]}, "views must be None, or a dict"),
        ({"views": None}, "requires y"),
        ({"confounds": [0]}, r"views\['a'\] and confounds overlap"),
        ({"design": np.eye(3)}, "design links"),
        ({"design": [[0, 1, 0], [1, 0, 0], [0, 0, 0]]}, r"design links \['c'\] to no other"),
        ({"design": np.ones((2, 2))}, "design must be a 3 by 3"),
        ({"design": np.triu(np.ones((3, 3)))}, "design must be symmetric"),
        ({"ridge": {"d": 1.0}}, r"ridge names \['d'\]"),
        ({"ridge": {"a": -1.0}}, r"ridge\['a'\] must be"),
        ({"n_nonzero": {"a": [1, 2, 3]}}, r"n_nonzero\['a'\] has 3 count"),
        ({"method": "ssqcor"}, "method must be"),
        ({"n_components": 6}, "maximum of 5"),
    ],
)
def test_bad_arguments_are_named(params, message, X):
    for method in ("fit", "partial_fit"):
        with pytest.raises(ValueError, match=message):
            getattr(model_of(**params), method)(X)


def test_refused_rows_leave_the_model_as_it_was(X):
    model, one_cell = model_of().fit(X), X.copy()
    before, one_cell[3, 6] = state_of(model), np.nan
    other = model_of(views=VIEWS | {"c": slice(9, 14)}).fit(X)
    cases = [
        ("column 6, but not in all of the view 'b'.*imputer", model.transform, one_cell),
        ("column 6, but not in all of the view 'b'.*imputer", model.partial_fit, one_cell),
        ("Only new rows may lack a view", model.partial_fit, lacking(X, "b", 0)),
        ("NaN in every view", model.transform, X * np.nan),
        ("fitted without y", lambda X: model.partial_fit(X, X[:, 0]), X),
        ("select other columns", model.merge, other),
        ("Only one of the two", model.merge, model_of().fit(X, X[:, :2] ** 2)),
    ]
    for message, call, argument in cases:
        with pytest.raises(ValueError, match=message):
            call(argument)
    assert state_of(model) == before
    with pytest.raises(ValueError, match="select other columns"):
        model.set_params(views=other.views).partial_fit(X)


def test_correlations_that_the_shape_forces_are_reported(X):
    with pytest.warns(UserWarning, match="cannot be told from noise"):
        model_of(ridge=0).fit(X[:8])


def test_an_iteration_that_runs_out_of_steps_gives_way_to_the_closed_form(monkeypatch):
    X = three_views(400, (50, 40, 60))
    model = MultiviewCCA(2, views={"a": slice(0, 50), "b": slice(50, 90), "c": slice(90, None)})
    expected = model.fit(X).eigenvalues_
    for name, value in {
        "_DENSE_RANK": 0,
        "_FEWEST_STEPS": 1,
        "_MOST_STEPS": 1,
        "_TRIAL_COST": 1e6,
    }.items():
        monkeypatch.setattr(solve, name, value)
    assert_allclose(model.fit(X).eigenvalues_, expected, rtol=1e-12)
