"""What every resampling function takes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skcca.stats import bootstrap, cross_validated_correlations, permutation_test

from ..estimators import LINEAR, each, make


def everything(model, X, y):
    return np.concatenate([
        permutation_test(model, X, y, 3, 0).null_distribution.ravel(),
        np.ravel(bootstrap(model, X, y, 3, 0).x_loadings),
        cross_validated_correlations(model, X, y, cv=2).mean,
    ])  # fmt: skip


@each(LINEAR)
def test_resampling_takes_any_linear_model_in_a_pipeline(name, views):
    pipeline = make_pipeline(StandardScaler(), make(name))
    assert_array_equal(permutation_test(pipeline, *views, 19, 0).p_value, [0.05, 0.05])
    assert bootstrap(pipeline, *views, 3, 0).y_loadings.low.shape == (5, 2)
    assert not hasattr(pipeline[-1], "n_features_in_")


@pytest.mark.slow
def test_jobs_do_not_change_the_results(views):
    one, two = (permutation_test(make("ridge"), *views, 21, 0, n_jobs=n) for n in (1, 2))
    assert_array_equal(one.null_distribution, two.null_distribution)
    one, two = (bootstrap(make("ridge"), *views, 21, 0, n_jobs=n) for n in (1, 2))
    assert_array_equal(one.x_loadings, two.x_loadings)
    assert str(one) == str(two)


@pytest.mark.parametrize("function", [permutation_test, bootstrap])
def test_bad_arguments_are_refused(function, views):
    with pytest.raises(TypeError, match="linear CCA"):
        function(PCA(), *views)
    with pytest.raises(ValueError, match="half_life"):
        function(make("ridge", half_life=10), *views)
    with pytest.raises(ValueError, match="groups has 2 rows"):
        function(make("ridge"), *views, groups=[0, 1])
    with pytest.raises(ValueError, match=r"n_(permutations|resamples)"):
        function(make("ridge"), *views, 0)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("kind", ["list", "sparse", "pandas", "polars", "dask.array"])
@pytest.mark.slow
def test_containers_do_not_change_the_results(kind, labelled, views):
    X, y = views[0], np.array(["a", "b", "c"])[views[1][:, :3].argmax(1)] if labelled else views[1]
    if kind == "list":
        given = X.tolist(), y.tolist()
    elif kind == "sparse":
        given = sparse.coo_array(X), y if labelled else sparse.csc_matrix(y)
    elif kind == "dask.array":
        given = [pytest.importorskip(kind).from_array(view, 150) for view in (X, y)]
    else:
        library = pytest.importorskip(kind)
        given = library.DataFrame(X), (library.Series if labelled else library.DataFrame)(y)
    model = make("cv", confounds=[0])
    assert_allclose(everything(model, *given), everything(model, X, y), atol=1e-8)


def test_a_pipeline_may_need_its_column_names(views):
    site = np.arange(400) % 2
    table = pd.DataFrame(views[0]).add_prefix("g").assign(site=np.array(["a", "b"])[site])
    encoder = OneHotEncoder(drop="first", sparse_output=False)
    columns = make_column_transformer((encoder, ["site"]), remainder="passthrough")
    model = make("ridge", confounds="onehotencoder__site_b")
    found = everything(
        make_pipeline(columns, model).set_output(transform="pandas"), table, views[1]
    )
    expected = everything(make("ridge", confounds=[0]), np.c_[site, views[0]], views[1])
    assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("function", [permutation_test, bootstrap])
def test_progress_is_printed_only_when_asked_for(function, views, capsys):
    quiet = function(make("ridge"), *views, 4, 0)
    assert not capsys.readouterr().out
    assert function(make("ridge"), *views, 4, 0, verbose=1).to_frame().equals(quiet.to_frame())
    lines = capsys.readouterr().out.splitlines()
    assert lines == [f"[{function.__name__}] {done} of 4" for done in range(1, 5)]
