import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcca import CanonicalRidgeCV, plot
from skcca.stats import bootstrap

from ..estimators import make
from ..helpers import column_correlations


@pytest.fixture
def tables(views):
    return pd.DataFrame(views[0]).add_prefix("gene"), pd.DataFrame(views[1]).add_prefix("lipid")


@pytest.mark.parametrize("hue", [None, np.array(["a", "b"] * 200), np.arange(400.0)])
def test_paired_scores_show_every_row(hue, views):
    model, ax = make("ridge").fit(*views), plt.subplots()[1]
    display = plot.PairedScoresDisplay.from_estimator(model, *views, component=1, hue=hue, ax=ax)
    points = np.vstack([part.get_offsets() for part in ax.collections])
    expected = np.column_stack([scores[:, 1] for scores in model.transform(*views)])
    assert_allclose(np.sort(points, axis=0), np.sort(expected, axis=0))
    assert display.ax_ is ax and display.figure_ is ax.figure


def test_correlations_show_training_beside_held_out(views):
    X, y = views
    model = make("ridge", 4).fit(X[:200], y[:200])
    lines = plot.CorrelationsDisplay.from_estimator(model, X[200:], y[200:]).ax_.lines
    assert_allclose(lines[0].get_ydata(), model.canonical_correlations_)
    assert_allclose(lines[1].get_ydata(), column_correlations(*model.transform(X[200:], y[200:])))


@pytest.mark.parametrize("view", ["X", "y"])
def test_each_bar_carries_its_features_name_and_interval(view, tables):
    model = make_pipeline(StandardScaler(), make("ridge")).fit(*tables)
    intervals = bootstrap(model, *tables, 20, 0)
    display = plot.LoadingsDisplay.from_estimator(model, view=view, top=3, bootstrap=intervals)
    scores = model[-1].transform(model[0].transform(tables[0]), tables[1])[view == "y"]
    expected = tables[view == "y"].corrwith(pd.Series(scores[:, 0]))
    names = [label.get_text() for label in display.ax_.get_yticklabels()]
    assert set(names) == set(expected.abs().nlargest(3).index)
    assert_allclose([bar.get_width() for bar in display.ax_.patches], expected[names])
    assert_allclose(display.interval.mean(axis=0), expected[names], atol=0.05)


def test_the_intervals_of_another_model_are_refused(tables):
    model = make("ridge").fit(*tables)
    for other in (make("ridge", k=1e4), make("ridge", 3)):
        with pytest.raises(ValueError, match="other loadings"):
            plot.LoadingsDisplay.from_estimator(model, bootstrap=bootstrap(other, *tables, 2, 0))


def test_confounds_are_not_drawn_as_features(tables):
    model, features = make("ridge", confounds=[0]).fit(*tables), set(tables[0].columns[1:])
    assert set(plot.LoadingsDisplay.from_estimator(model).names) == features
    assert set(plot.CorrelationCircleDisplay.from_estimator(model).x_names) == features


def test_the_circle_names_points_where_they_lie(tables):
    model = make("ridge", 3).fit(*tables)
    ax = plot.CorrelationCircleDisplay.from_estimator(model, components=(0, 2)).ax_
    loadings = np.vstack([model.x_loadings_, model.y_loadings_])[:, [0, 2]]
    names = [*tables[0], *tables[1]]
    assert len(ax.texts) > 3
    for text in ax.texts:
        assert_allclose(text.xy, loadings[names.index(text.get_text())])


def test_both_searches_give_one_heat_map(views):
    k1s, k2s = [1e4, 0.0, 10.0], [1.0, np.inf]
    fast = CanonicalRidgeCV(2, k1s=k1s, k2s=k2s).fit(*views)
    grid = {"canonicalridge__k1": k1s, "canonicalridge__k2": k2s}
    slow = GridSearchCV(make_pipeline(make("ridge")), grid).fit(*views)
    first, second = map(plot.RidgeGridDisplay.from_estimator, (fast, slow))
    assert_allclose(first.ax_.images[0].get_array(), second.scores, atol=0.03)  # pooled, or means
    column, row = first.ax_.lines[0].get_xydata()[0].astype(int)
    assert (first.k1s[row], first.k2s[column]) == (fast.k1_, fast.k2_)


def test_convergence_shows_the_history(views):
    model = make("preconditioned").fit(*views)
    line = plot.ConvergenceDisplay.from_estimator(model, label="run").ax_.lines[0]
    assert_array_equal(line.get_ydata(), model.objective_history_)


@pytest.mark.parametrize(("name", "shape"), [("online", (2, 3)), ("ridge", (1, 2, 3))])
def test_atoms_are_tiled_as_images(name, shape, views):
    model = make(name, 3).fit(*views)
    atom = (model.x_components_ if name == "online" else model.x_weights_.T)[1].reshape(shape)
    mosaic = plot.AtomsDisplay.from_estimator(model, shape).ax_.images[0].get_array()
    assert_allclose(
        mosaic[: shape[0], shape[1] + 1 :], 0.5 + atom / 2 / abs(atom).max(), atol=1e-12
    )


def test_mistakes_are_explained_and_open_no_figure(views):
    model = make("ridge").fit(*views)
    cases = [
        (NotFittedError, "not fitted", lambda: plot.LoadingsDisplay.from_estimator(make("ridge"))),
        (ValueError, "0 to 1", lambda: plot.LoadingsDisplay.from_estimator(model, component=2)),
        (TypeError, "objective_history_", lambda: plot.ConvergenceDisplay.from_estimator(model)),
        (ValueError, "image_shape", lambda: plot.AtomsDisplay.from_estimator(model)),
        (ValueError, "cv_results_", lambda: plot.RidgeGridDisplay.from_estimator(model)),
    ]
    for kind, message, call in cases:
        with pytest.raises(kind, match=message):
            call()
    assert not plt.get_fignums()


def test_runs_on_one_axes_keep_their_names_as_written():
    ax = plot.ConvergenceDisplay(np.array([1.0, 2.0]), "_first").plot().ax_
    plot.ConvergenceDisplay(np.array([1.0, 3.0]), "$second").plot(ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_first", "$second"]
