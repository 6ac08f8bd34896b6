"""The pictures of sparse models and of several views."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skcca import CanonicalRidge, MultiviewCCA, SparseCCA, plot

from ..helpers import blobs, residuals, three_views

VIEWS = {"_a": slice(0, 5), "b$^$": slice(5, 9), "c%": slice(9, 15)}
CLASSES = np.array(["_hidden", r"$\bad$", "50%"])


@pytest.fixture
def study():
    X, codes = blobs(150, 16, 3)
    table, labels = pd.DataFrame(X).add_prefix("$^_").add_suffix("%$"), CLASSES[codes.astype(int)]
    model = MultiviewCCA(views=VIEWS, n_nonzero=2, confounds=[15]).fit(table, labels)
    return model, table, labels


def texts(labels):
    return [label.get_text() for label in labels]


def test_an_ellipse_holds_its_share_of_a_class():
    X, labels = blobs(9000, 5, 3)
    model = CanonicalRidge().fit(X, labels)
    X[labels == "0"] += X[labels == "0", :1]
    ax = plot.SamplesDisplay.from_estimator(model, X, labels, components=(1, 0), level=0.8).ax_
    for label, points, ellipse in zip("012", ax.collections, ax.patches, strict=True):
        assert_allclose(points.get_offsets(), model.transform(X[labels == label])[:, ::-1])
        inside = ellipse.get_patch_transform().inverted().transform(points.get_offsets())
        assert np.mean(np.hypot(*inside.T) < 1) == pytest.approx(0.8, abs=0.02)


def test_samples_of_one_view_leave_out_the_rows_that_lack_it(study):
    model, X, labels = study
    X.iloc[:40, VIEWS["b$^$"]] = np.nan
    display = plot.SamplesDisplay.from_estimator(model, X, labels, view="b$^$")
    assert_allclose(display.scores, model.transform_views(X)["b$^$"][40:])
    assert_array_equal(display.hue, labels[40:])
    assert texts(display.ax_.get_legend().get_texts()) == sorted(CLASSES)


def test_selected_loadings_are_those_of_the_non_zero_weights(study):
    model, X, _ = study
    ax = plot.SelectedLoadingsDisplay.from_estimator(model, component=1).ax_
    drawn = dict(zip(texts(ax.get_yticklabels()), [b.get_width() for b in ax.patches], strict=True))
    expected = {}
    for view, own in VIEWS.items():
        used = model.weights_[view][:, 1] != 0
        expected |= zip(X.columns[own][used], model.loadings_[view][used, 1], strict=True)
    assert drawn == pytest.approx(expected)
    ax = plot.SelectedLoadingsDisplay.from_estimator(model, top=1).ax_
    assert texts(ax.get_legend().get_texts()) == [f"{view} (1 of 2)" for view in VIEWS]
    assert set(plot.LoadingsDisplay.from_estimator(model, view="b$^$").names) == {*X.columns[5:9]}


@pytest.mark.parametrize("views", [None, ["c%", "_a"]])
def test_each_cell_of_the_heat_map_is_its_names_partial_correlation(views, study):
    model, X, _ = study
    ax = plot.CrossCorrelationsDisplay.from_estimator(model, X, views=views).ax_
    rows, columns = texts(ax.get_yticklabels()), texts(ax.get_xticklabels())
    expected = residuals(X, X.iloc[:, 15]).corr()
    assert_allclose(ax.images[0].get_array(), expected.loc[rows, columns])
    used = [X.columns[VIEWS[v]][model.weights_[v].any(axis=1)] for v in views or VIEWS]
    assert {*rows, *columns} == {*np.concatenate(used)}


def test_the_heat_map_puts_alike_features_together():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((2, 200, 12)) + 2 * np.tile(rng.standard_normal((200, 3)), 4)
    display = plot.CrossCorrelationsDisplay.from_estimator(CanonicalRidge(3).fit(X, y), X, y)
    for labels in (display.ax_.get_xticklabels(), display.ax_.get_yticklabels()):
        assert np.count_nonzero(np.diff([int(name[1:]) % 3 for name in texts(labels)])) == 2


def test_a_crowded_circle_hides_weak_features_and_its_names_do_not_overlap():
    X, y = np.hsplit(three_views(100, (400, 300)), [400])
    model = CanonicalRidge(2, k1=1e4, k2=1e4).fit(X, y)
    for threshold, expected in (("auto", 0.5), (0.8, 0.8)):
        ax = plot.CorrelationCircleDisplay.from_estimator(model, threshold=threshold).ax_
        for points, loadings in zip(
            ax.collections, (model.x_loadings_, model.y_loadings_), strict=True
        ):
            assert len(points.get_offsets()) == np.sum(np.hypot(*loadings.T) >= expected)
    ax.figure.canvas.draw()
    boxes = [Text.get_window_extent(text) for text in ax.texts]
    assert 8 <= len(boxes) <= 16 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_the_circle_of_a_sparse_model_shows_its_choice_by_view(study):
    model = study[0]
    ax = plot.CorrelationCircleDisplay.from_estimator(model).ax_
    assert texts(ax.get_legend().get_texts()) == [*VIEWS, "y"]
    for points, view in zip(ax.collections, model.weights_, strict=True):
        expected = model.loadings_[view][model.weights_[view].any(axis=1)]
        assert_allclose(np.sort(points.get_offsets(), axis=0), np.sort(expected, axis=0))


def test_the_path_joins_the_best_score_of_each_count(study):
    model, X, labels = study
    grid = {"n_nonzero": [1, {"_a": [1, 3], "c%": 2}, 99], "ridge": [1.0, 1e4]}
    search = GridSearchCV(model, grid, cv=2).fit(X, labels)
    scores = search.cv_results_["mean_test_score"].reshape(3, 2).max(axis=1)
    for view, counts in ((None, [3, 8, 15]), ("_a", [1, 2, 5])):
        lines = plot.SparsityPathDisplay.from_estimator(search, view=view).ax_.lines
        assert_allclose(lines[0].get_xydata().astype(float).T, [counts, scores])
        assert lines[-1].get_ydata() == search.best_score_


def test_the_path_finds_a_sparse_step_before_a_classifier(study):
    pipeline = make_pipeline(SparseCCA(), LogisticRegression())
    search = GridSearchCV(pipeline, {"sparsecca__n_nonzero_x": [1, None]}, cv=2).fit(*study[1:])
    assert_array_equal(plot.SparsityPathDisplay.from_estimator(search).counts, [1, 16])


def test_mistakes_are_explained_and_open_no_figure(study):
    model, X, labels = study
    gappy, one = X.copy(), SparseCCA(1, n_nonzero_x=2).fit(X, labels)
    gappy.iloc[:, :5] = np.nan
    samples, heat = plot.SamplesDisplay.from_estimator, plot.CrossCorrelationsDisplay.from_estimator
    cases = [
        ("two components", lambda: samples(one, X, components=(0, 1))),
        ("view must be one of", lambda: samples(model, X, view="d")),
        ("Every row of X lacks", lambda: samples(model, gappy, view="_a")),
        ("Only 0 row", lambda: heat(model, gappy)),
        ("at least two", lambda: heat(model, X, views=["_a"])),
        ("requires y", lambda: heat(one, X)),
        ("must be a search", lambda: plot.SparsityPathDisplay.from_estimator(model)),
    ]
    for message, call in cases:
        with pytest.raises(ValueError, match=message):
            call()
    assert not plt.get_fignums()


def test_samples_give_the_variance_and_keep_the_order_of_categories():
    X, codes = blobs(90, 5, 3)
    doses = pd.Series(pd.Categorical.from_codes(codes.astype(int), ["low", "mid", "high"], True))
    model = CanonicalRidge(2).fit(X, doses)
    ax = plot.SamplesDisplay.from_estimator(model, X, doses).ax_
    assert [text.get_text() for text in ax.get_legend().texts] == ["low", "mid", "high"]
    assert f"{np.square(model.x_loadings_[:, 0]).mean():.0%}" in ax.get_xlabel()


def test_only_a_training_correlation_is_called_one():
    X, y = np.hsplit(three_views(100, (4, 4)), 2)
    model, draw = CanonicalRidge(1).fit(X[:50], y[:50]), plot.PairedScoresDisplay.from_estimator
    assert "training" in draw(model, X[:50], y[:50]).ax_.get_title()
    assert "training" not in draw(model, X[50:], y[50:]).ax_.get_title()


def test_columns_that_were_not_chosen_have_hollow_bars():
    model = SparseCCA(n_nonzero_x=2).fit(*np.hsplit(three_views(100, (6, 6)), 2))
    display = plot.LoadingsDisplay.from_estimator(model)
    filled = {
        n for n, bar in zip(display.names, display.ax_.patches, strict=True) if bar.get_fill()
    }
    assert filled == {f"x{column}" for column in np.flatnonzero(model.x_weights_)}
