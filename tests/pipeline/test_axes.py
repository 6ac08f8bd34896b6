"""A step that is still learning hands its scores on in axes that stay put."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import SGDClassifier
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skcca import CanonicalRidge
from skcca.pipeline import StreamingPipeline, TwoViewPipeline, make_streaming_pipeline

from ..estimators import CODERS, STREAMING, each, make
from ..helpers import stream, unsettled_is_expected

pytestmark = unsettled_is_expected
CLASSES = np.arange(6)


@pytest.fixture(scope="module")
def simplex():
    """The classes are equally far apart, so chance alone picks the components' axes."""
    rng = np.random.default_rng(0)
    y = rng.integers(6, size=3000)
    return 3 * np.eye(6).repeat(2, axis=1)[y] + rng.standard_normal((3000, 12)), y


def trained(simplex, first=None, **params):
    first = first or CanonicalRidge(5)
    pipeline = make_streaming_pipeline(first, SGDClassifier(random_state=0), **params)
    return stream(pipeline, *simplex, 300, classes=CLASSES)


def movement(step, align, X, y):
    pipeline = make_streaming_pipeline(step, FunctionTransformer(), align=align)
    early = stream(pipeline, X[:900], y[:900], 300, classes=CLASSES).transform(X)
    return (stream(pipeline, X[900:], y[900:], 300).transform(X) - early).std() / early.std()


@each([name for name in STREAMING if name not in (*CODERS, "selective")])
def test_the_axes_stay_put(name, simplex):
    loose, steady = (movement(make(name, 5), align, *simplex) for align in (False, True))
    assert steady < (0.7 if name == "deep" else 0.3) < loose


@pytest.mark.parametrize("wrap", [TwoViewPipeline, make_streaming_pipeline])
def test_a_model_inside_another_pipeline_is_aligned(wrap, simplex):
    assert movement(wrap(CanonicalRidge(5)), True, *simplex) < 0.3


def test_the_step_is_untouched_and_a_slice_has_the_rotation(simplex):
    (X, y), pipeline = simplex, trained(simplex)
    own, handed = pipeline[0].transform(X), pipeline[:-1].transform(X)
    assert_array_equal(own, stream(CanonicalRidge(5), X, y, 300).transform(X))
    assert_allclose(handed[:50] @ handed[:50].T, own[:50] @ own[:50].T, atol=1e-10)
    assert abs(own - handed).max() > 1
    assert_array_equal(pipeline[-1].decision_function(handed), pipeline.decision_function(X))
    assert_allclose(pipeline[:-1].inverse_transform(handed), pipeline[0].inverse_transform(own))
    assert_array_equal(pipeline.fit(X, y)[:-1].transform(X), pipeline[0].transform(X))


def test_the_axes_survive_pickling_and_compact(simplex):
    (X, y), pipeline = simplex, trained(simplex)
    loaded, earlier = pickle.loads(pickle.dumps(pipeline)), pipeline[:-1].compact()
    assert_allclose(pipeline.compact().decision_function(X), pipeline.decision_function(X))
    found = (
        model.partial_fit(X[:500], y[:500]).decision_function(X) for model in (pipeline, loaded)
    )
    assert_array_equal(*found)
    assert (pipeline[:-1].compact(align_to=earlier).transform(X) - earlier.transform(X)).std() < 0.1


def test_rotated_scores_keep_their_container(simplex):
    pd = pytest.importorskip("pandas")
    X = pd.DataFrame(simplex[0], index=np.arange(3000)[::-1]).add_prefix("x").astype("float32")
    pipeline = make_streaming_pipeline(CanonicalRidge(5), StandardScaler())
    scores = stream(pipeline.set_output(transform="pandas"), X, simplex[1], 300).transform(X)
    assert scores.index.equals(X.index) and scores.columns[0] == "canonicalridge0"
    assert (scores.dtypes == "float32").all()


def test_a_pipeline_of_an_earlier_release_does_not_align(simplex):
    state, old = trained(simplex, align=False).__getstate__(), object.__new__(StreamingPipeline)
    old.__setstate__({key: value for key, value in state.items() if key != "align"})
    assert old.get_params()["align"] is False
    X = simplex[0]
    assert_array_equal(old.partial_fit(*simplex)[:-1].transform(X), old[0].transform(X))
