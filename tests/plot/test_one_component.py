"""Pictures for a model of one component, a spectrum, or a search of one ridge."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV

from skcca import CanonicalRidge, CanonicalRidgeCV
from skcca.plot import CorrelationsDisplay, LoadingsDisplay, RidgeGridDisplay, SamplesDisplay
from skcca.stats import bootstrap


def points(display):
    return np.vstack([drawn.get_offsets() for drawn in display.ax_.collections])


def test_one_score_is_drawn_by_class(views):
    X, labels = views[0], np.where(views[1][:, 0] > 0, "$high", "_low")
    model = CanonicalRidge().fit(X, labels)
    shown, order = SamplesDisplay.from_estimator(model, X, labels), labels.argsort(kind="stable")
    assert [text.get_text() for text in shown.ax_.get_yticklabels()] == ["$high", "_low"]
    assert_allclose(points(shown)[:, 0], model.transform(X)[order, 0])
    assert_allclose(points(shown)[:, 1].round(), labels[order] == "_low")


@pytest.mark.parametrize("columns", [0, [0]])
def test_one_score_is_drawn_against_y_or_in_order(views, columns):
    X, y = views[0], views[1][:, columns]
    model = CanonicalRidge().fit(X, y)
    assert_allclose(
        points(SamplesDisplay.from_estimator(model, X, y)), np.c_[model.transform(X), y]
    )
    assert_allclose(points(SamplesDisplay.from_estimator(model, X))[:, 1], np.arange(len(X)))


def test_loadings_are_a_line_in_the_order_of_their_positions(views):
    model, positions = CanonicalRidge(1).fit(*views), -np.arange(views[0].shape[1])
    result = bootstrap(model, *views, 9, 0)
    ax = LoadingsDisplay.from_estimator(model, positions=positions, top=2, bootstrap=result).ax_
    assert_allclose(ax.lines[0].get_xydata(), np.c_[positions, model.x_loadings_][::-1])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == result.x_loadings.high.max()
    with pytest.raises(ValueError, match="one number for each"):
        LoadingsDisplay.from_estimator(model, positions=positions[1:])


@pytest.mark.parametrize(
    ("search", "name"),
    [
        (CanonicalRidgeCV(k1s=[1, 100, 1e4], k2s=[1, 10]), "k1"),
        (GridSearchCV(CanonicalRidge(), {"k1": [1, 100, 1e4]}), "k1"),
    ],
)
def test_a_search_of_one_ridge_is_a_curve(views, search, name):
    ax = RidgeGridDisplay.from_estimator(search.fit(views[0], views[1][:, 0])).ax_
    scores = search.cv_results_["mean_test_score"].reshape(3, -1)[:, 0]
    assert not ax.images and ax.get_xlabel().startswith(name)
    assert_allclose(ax.lines[0].get_ydata(), scores)


def test_the_estimate_is_drawn_beside_the_training_correlations(views):
    model = CanonicalRidge().fit(*views)
    lines = CorrelationsDisplay.from_estimator(model).ax_.lines
    assert_allclose(lines[1].get_ydata(), model.expected_correlations_)
