import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.cross_decomposition import PLSSVD
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcca import CanonicalRidge, metrics
from skcca.datasets import load_split_digits

from ..estimators import each, make
from ..helpers import equation_2


def test_canonical_correlations_ignore_units_and_redundant_columns(views):
    X, y = views
    padded = np.column_stack([X * 10.0 ** np.arange(-9, 9, 3), X[:, 0], np.ones(400)])
    assert_allclose(metrics.canonical_correlations(padded, y), equation_2(X, y)[0], atol=1e-9)


def test_pcc_is_the_ratio_of_summed_correlations(views):
    X, y = views
    exact = make_pipeline(StandardScaler(), CanonicalRidge(2, k1=0, k2=0)).fit(X, y)
    assert metrics.proportion_of_correlation_captured(exact, X, y) == pytest.approx(1)
    pls = PLSSVD(2, scale=False).fit(X, y)
    expected = equation_2(*pls.transform(X, y))[0].sum() / equation_2(X, y)[0][:2].sum()
    assert metrics.proportion_of_correlation_captured(pls, X, y) == pytest.approx(expected)
    with pytest.raises(TypeError, match="both views' scores"):
        metrics.proportion_of_correlation_captured(PCA(2).fit(X), X, y)


@pytest.mark.parametrize("angle", [1e-11, 0.3, np.pi / 2])
def test_subspace_angles_are_accurate_when_tiny(angle):
    a, b = [[1, 0], [0, 1e-20], [0, 0]], [[1, 0], [0, np.cos(angle)], [0, np.sin(angle)]]
    assert_allclose(metrics.subspace_angles(a, b), [angle, 0], rtol=1e-4, atol=1e-15)


def test_variance_explained_and_redundancy_follow_stewart_and_love(views):
    X, y = views
    model = CanonicalRidge(k1=0, k2=0).fit(X, y)
    own, other = metrics.variance_explained(model, X, y), metrics.redundancy(model, X, y)
    loadings = np.corrcoef(X.T, model.transform(X).T)[:6, 6:]
    assert_allclose(own[0], (loadings**2).mean(axis=0))
    assert own[1].sum() == pytest.approx(1)
    assert_allclose(other, np.array(own) * equation_2(X, y)[0] ** 2)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("k", [1, 5])
def test_retrieval_recall_equals_a_full_sort(metric, k):
    a, noise = np.random.default_rng(0).standard_normal((2, 80, 3))
    nearest = cdist(a, a + noise, metric).argsort(axis=1)[:, :k]
    expected = (nearest == np.arange(80)[:, None]).any(axis=1).mean()
    assert metrics.retrieval_recall(a, a + noise, k, metric=metric) == pytest.approx(expected)
    tied = metrics.retrieval_recall(a, np.ones_like(a), k, metric=metric)
    assert tied == pytest.approx(k / 80)


@each(["ridge", "cv", "preconditioned"])
def test_correlation_power_scales_the_scores_and_nothing_else(name, views):
    X, y = views
    plain, weighted = make(name).fit(X, y), make(name, correlation_power=2).fit(X, y)
    scores = weighted.transform(X)
    assert_allclose(scores, plain.transform(X) * plain.canonical_correlations_**2)
    assert_allclose(scores, (X - weighted.x_mean_) @ weighted.x_weights_)
    assert_allclose(weighted.inverse_transform(scores), plain.inverse_transform(plain.transform(X)))
    assert_allclose(weighted.predict(X), plain.predict(X))


def test_correlation_power_helps_retrieval():
    X, y = load_split_digits()
    model = CanonicalRidge().fit(X[::2], y[::2])
    plain = metrics.retrieval_recall(*model.transform(X[1::2], y[1::2]), 10)
    model.set_params(correlation_power=2)
    assert metrics.retrieval_recall(*model.transform(X[1::2], y[1::2]), 10) > plain


def test_fairness_gaps_equal_grouped_rates():
    table = pd.DataFrame(np.random.default_rng(0).integers(2, size=(200, 2)), columns=["y", "p"])
    table["s"] = np.array(["a", "b", "c"])[np.arange(200) % 3]
    ddp = np.ptp(table.groupby("s").p.mean())
    deo = np.ptp(table[table.y == 1].groupby("s").p.mean())
    assert metrics.demographic_parity_difference(table.p, table.s) == pytest.approx(ddp)
    assert metrics.equal_opportunity_difference(table.y, table.p, table.s) == pytest.approx(deo)
    y, p = (column.map({0: "no", 1: "yes"}) for column in (table.y, table.p))
    assert metrics.equal_opportunity_difference(y, p, table.s, pos_label="yes") == pytest.approx(
        deo
    )


@pytest.mark.parametrize(
    ("y_true", "y_pred", "sensitive", "message"),
    [
        ([1, 1], [1, 0], ["a", "a"], "two groups"),
        ([1, 0], [1, 0], ["a", "b"], "'b' of sensitive is empty"),
        ([1, 1], [1, 0], pd.Categorical(["a", "b"], ["a", "b", "c"]), "'c' of sensitive is empty"),
        ([1, 1], [0.7, 0.2], ["a", "b"], "Threshold"),
        (["x", "y"], ["x", "y"], ["a", "b"], "pos_label"),
        ([1, 1], [1, 0], ["a", None], "missing"),
        ([1, 1], [1, 0], ["a", "b", "b"], "3 rows"),
    ],
)
def test_undefined_gaps_are_errors(y_true, y_pred, sensitive, message):
    with pytest.raises(ValueError, match=message):
        metrics.equal_opportunity_difference(y_true, y_pred, sensitive)


def test_correlations_that_the_shape_forces_come_with_a_warning():
    A, B = np.random.default_rng(0).standard_normal((2, 30, 15))
    with pytest.warns(UserWarning, match="ranks 15 and 15, with 30 rows.*forced"):
        assert metrics.canonical_correlations(A, B)[0] == pytest.approx(1)
    assert metrics.canonical_correlations(A[:, :14], B)[0] < 1 - 1e-9
