"""``MultiviewCCA`` with an imputer."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer

from skcca import MultiviewCCA

from ..helpers import stream, three_views

VIEWS = {"a": slice(0, 6), "b": slice(6, 11), "c": slice(11, 15)}


@pytest.fixture
def gaps():
    X = three_views(200, (6, 5, 4))
    X[::4, VIEWS["b"]] = X[1::7, 0] = np.nan
    return X


def test_it_is_the_model_of_the_imputed_training_rows(gaps):
    model = MultiviewCCA(2, views=VIEWS, imputer=KNNImputer()).fit(gaps)
    filled = KNNImputer().fit_transform(gaps)
    coverage = np.array([1, 0.75, 1])
    plain = MultiviewCCA(2, views=VIEWS, ridge=model.ridge_, scale="range")
    plain.set_params(design=np.outer(coverage, coverage) ** 2).fit(filled)
    assert_allclose(model.correlations_, plain.correlations_)
    filled[::4, VIEWS["b"]] = np.nan  # a view that is wholly missing stays so
    for copy in (model, pickle.loads(pickle.dumps(model)), model.compact(dtype=np.float64)):
        assert_allclose(copy.transform(gaps), plain.transform(filled), atol=1e-9)
    assert model.score(gaps) == pytest.approx(plain.score(filled))
    assert not hasattr(model.imputer, "indicator_")


@pytest.mark.parametrize("same_rows", [False, True])
def test_views_that_few_rows_have_do_not_hide_the_shared_factor(same_rows):
    rng = np.random.default_rng(0)
    factor, widths = rng.standard_normal((60, 1)), (150, 150, 50, 50)
    blocks = [0.4 * factor * rng.standard_normal(d) + rng.standard_normal((60, d)) for d in widths]
    for block in blocks[2:]:
        block[(np.arange(60) if same_rows else rng.permutation(60))[18:]] = np.nan
    ends = np.cumsum(widths)
    views = {f"v{end}": slice(end - d, end) for end, d in zip(ends, widths, strict=True)}
    scores = MultiviewCCA(1, views=views, imputer=KNNImputer()).fit_transform(np.hstack(blocks))
    assert abs(np.corrcoef(scores.T, factor.T)[0, 1]) > 0.93


def test_a_stream_needs_a_frozen_imputer(gaps):
    y = np.nan_to_num(gaps[:, :2]) ** 2
    with pytest.raises(ValueError, match="FrozenEstimator"):
        MultiviewCCA(views=VIEWS, imputer=SimpleImputer()).partial_fit(gaps, y)
    frozen = FrozenEstimator(SimpleImputer().fit(gaps))
    streamed = stream(MultiviewCCA(2, views=VIEWS, imputer=frozen), gaps, y, 60)
    fitted = MultiviewCCA(2, views=VIEWS, imputer=SimpleImputer()).fit(gaps, y)
    assert_allclose(streamed.predict(gaps), fitted.predict(gaps))


def test_the_error_for_nan_names_the_argument(gaps):
    with pytest.raises(ValueError, match="imputer="):
        MultiviewCCA(views=VIEWS).fit(gaps)


def test_the_top_level_of_the_labels_names_the_views():
    X = three_views(100, (4, 4, 4))
    assays = {
        n: pd.DataFrame(v, columns=[*"wxyz"]) for n, v in zip("RPM", np.hsplit(X, 3), strict=True)
    }
    model = MultiviewCCA(1).fit(pd.concat(assays, axis=1))
    assert list(model.columns_) == [*"RPM"]
    assert_array_equal(model.columns_["P"], range(4, 8))
    assert_allclose(np.square(model.feature_importances_).reshape(3, 4).mean(axis=1), 1)
