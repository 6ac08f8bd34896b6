"""Statistics of three views, some of which rows may lack."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

from skcca import CanonicalRidge, MultiviewCCA
from skcca.metrics import variance_explained
from skcca.stats import bootstrap, cross_validated_correlations, permutation_test, summary

from ..helpers import column_correlations, three_views

VIEWS = {"a": slice(0, 6), "b": slice(6, 11), "c": slice(11, 15)}


def study(n_rows=120, mixed_up=False, lost=0.0):
    rng, X = np.random.default_rng(1), three_views(n_rows, (6, 5, 4))
    if mixed_up:
        X[:, VIEWS["c"]] = rng.permutation(X[:, VIEWS["c"]])
    X[rng.random(n_rows) < lost, VIEWS["c"]] = np.nan
    return X


@pytest.mark.parametrize("settings", [{}, {"n_nonzero": 2, "n_init": 3}, {"scale": True}])
def test_a_view_that_was_mixed_up_is_found_out(settings):
    model = MultiviewCCA(1, views=VIEWS, **settings)
    result = permutation_test(model, study(mixed_up=True), None, 39, 0)
    assert [p[0] <= 0.05 for p in result.view_p_value.values()] == [True, True, False]
    assert result.p_value[0] <= 0.05
    assert list(result.to_frame())[-1] == "p_value_c"


def test_two_views_get_the_test_of_canonical_ridge():
    X, y = np.hsplit(study(mixed_up=True), [11])
    expected = permutation_test(CanonicalRidge(2, k1=1, k2=1), X, y, 99, 0).p_value
    found = permutation_test(MultiviewCCA(2, ridge=1), X, y, 99, 0).view_p_value["y"]
    assert_allclose(found, expected)


def test_an_imputed_view_is_no_evidence():
    X, model = study(mixed_up=True, lost=0.7), MultiviewCCA(1, views=VIEWS, imputer=KNNImputer())
    kept = ~np.isnan(X).any(axis=1)
    p = [permutation_test(model, rows, None, 99, 0).view_p_value["c"][0] for rows in (X, X[kept])]
    assert p[0] == pytest.approx(p[1], abs=0.1) and p[0] > 0.05


def test_labels_confounds_and_groups_are_taken():
    rng, X = np.random.default_rng(0), study(mixed_up=True)
    age, site = rng.normal(size=(120, 1)), np.arange(120) % 3
    labels = (X[:, 0] > np.median(X[:, 0])).astype(str)
    X = np.hstack([X + 3 * age + 3 * site[:, None], age])
    model = MultiviewCCA(1, views=VIEWS, confounds=[15])
    p = permutation_test(model, X, labels, 39, 0, groups=site).view_p_value
    assert [name for name in p if p[name][0] > 0.05] == ["c"]


def test_a_step_that_looks_at_y_is_refused():
    X = study()
    model = make_pipeline(SelectKBest(k=11), MultiviewCCA(1, views={"a": [0, 1], "b": [7, 8]}))
    with pytest.raises(ValueError, match="looks at y"):
        permutation_test(model, X, X[:, 0] > 3, 9)


def test_held_out_correlations_use_the_rows_that_have_both_views():
    X, model = study(lost=0.3), MultiviewCCA(2, views=VIEWS, imputer=KNNImputer())
    result = cross_validated_correlations(model, X, cv=KFold(3))
    folds = [model.fit(X[train]).transform_views(X) for train, _ in KFold(3).split(X)]
    for a, b in combinations(VIEWS, 2):
        known = [(s[a], s[b], ~np.isnan(s[a] + s[b])[:, 0]) for s in folds]
        u, v = np.hstack([
            [scores[test][k[test]] - scores[k].mean(axis=0) for scores in pair]
            for (*pair, k), (_, test) in zip(known, KFold(3).split(X), strict=True)
        ])  # fmt: skip
        expected = (u * v).sum(axis=0) / np.sqrt((u * u).sum(axis=0) * (v * v).sum(axis=0))
        assert_allclose(result.by_pair[a, b], expected)
    assert_allclose(result.mean, np.mean(list(result.by_pair.values()), axis=0))


def test_variance_explained_is_each_views_mean_squared_loading():
    X = study(lost=0.3)
    model = MultiviewCCA(2, views=VIEWS, imputer=KNNImputer()).fit(X)
    shares, scores = variance_explained(model, X, None), model.transform_views(X)
    for name, columns in VIEWS.items():
        rows = ~np.isnan(scores[name][:, 0])
        loadings = np.corrcoef(scores[name][rows].T, X[rows, columns].T)[:2, 2:]
        assert_allclose(shares[name], np.square(loadings).mean(axis=1))


@pytest.mark.parametrize("settings", [{}, {"n_nonzero": 2}, {"imputer": KNNImputer()}])
def test_intervals_hold_the_values_on_new_rows(settings):
    rows = study(2200, lost=0.2 * ("imputer" in settings))
    X, new = rows[:200], rows[200:][~np.isnan(rows[200:]).any(axis=1)]
    model = MultiviewCCA(1, views=VIEWS, **settings).fit(X)
    result, scores = bootstrap(model, X, None, 60, 0), model.transform_views(new)
    for (a, b), (_, low, high) in result.by_pair.items():
        assert 0.3 < low < column_correlations(scores[a], scores[b]) + 0.03 < high + 0.06
    assert_allclose(result.loadings["b"].estimate, model.loadings_["b"])
    assert (result.x_selection_frequency is None) == ("n_nonzero" not in settings)
    assert len(result.to_frame()) >= 16


def test_the_summary_has_a_row_for_each_component_and_view(capsys):
    X, model = study(), MultiviewCCA(2, views=VIEWS)
    table = summary(model, X, n_permutations=19, random_state=0).to_frame()
    assert len(capsys.readouterr().out.splitlines()) == 7
    rows = table[table.view == "a"]
    assert_allclose(rows.held_out_c, cross_validated_correlations(model, X).by_pair["a", "c"])
    assert rows.held_out_a.isna().all()
