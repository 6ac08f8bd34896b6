import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

from skcca import CanonicalRidge, StochasticRiemannianCCA
from skcca.pipeline import StreamingPipeline, make_streaming_pipeline

from ..helpers import blobs, state_of, stream


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    return X[order], y[order]


def steps():
    return StandardScaler(), CanonicalRidge(9), SGDClassifier(alpha=0.01, random_state=0)


@pytest.mark.parametrize("routing", [False, True])
def test_equals_a_loop_over_the_steps(routing, digits):
    X, y = digits
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    with config_context(enable_metadata_routing=routing):
        pipeline = make_streaming_pipeline(*steps(), align=False)
        stream(pipeline, X, y, 200, weights, classes=range(10))
        decisions = pipeline.decision_function(X)
    scaler, cca, sgd = steps()
    for rows in np.split(np.arange(len(X)), range(200, len(X), 200)):
        scaled = scaler.partial_fit(X[rows], sample_weight=weights[rows]).transform(X[rows])
        scores = cca.partial_fit(scaled, y[rows], range(10), weights[rows]).transform(scaled)
        sgd.partial_fit(scores, y[rows], range(10), weights[rows])
    assert_array_equal(decisions, sgd.decision_function(cca.transform(scaler.transform(X))))
    assert pipeline.score(X, y) > 0.9


def test_text_streams_through_stateless_steps():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=1500)
    texts = [" ".join(f"w{rng.integers(30) + 15 * label}" for _ in range(20)) for label in labels]
    pipeline = make_streaming_pipeline(
        HashingVectorizer(n_features=2**10),
        "passthrough",
        Normalizer(),
        StochasticRiemannianCCA(2, k1=1.0, random_state=0),
        FunctionTransformer(np.tanh),
        SGDClassifier(random_state=0),
    )
    for start in range(0, 1200, 100):
        pipeline.partial_fit(texts[start : start + 100], labels[start : start + 100], [0, 1, 2])
    assert pipeline.score(texts[1200:], labels[1200:]) > 0.9


def test_a_step_that_cannot_stream_is_named_before_any_changes(digits):
    pipeline = make_streaming_pipeline(StandardScaler(), PCA(5), CanonicalRidge(2))
    with pytest.raises(TypeError, match=r"'pca'.*no partial_fit"):
        pipeline.partial_fit(*digits)
    assert not hasattr(pipeline[0], "mean_")
    pipeline.set_params(pca=FrozenEstimator(PCA(5).fit(digits[0])))
    assert pipeline.partial_fit(*digits).transform(digits[0]).shape == (1797, 2)


def test_a_batch_that_a_late_step_refuses_changes_no_step(digits):
    X, y = digits
    pipeline = make_streaming_pipeline(*steps()).partial_fit(X[:500], y[:500], range(10))
    before = pipeline.decision_function(X)
    with pytest.raises(ValueError, match="classes"):
        pipeline.partial_fit(X[500:], y[500:], sgdclassifier__classes=[0, 1])
    assert pipeline[0].n_samples_seen_ == pipeline[1].n_samples_seen_ == 500
    assert_array_equal(pipeline.decision_function(X), before)


@pytest.mark.filterwarnings("ignore:n_components=9 is above the rank")
@pytest.mark.filterwarnings("ignore:The high training correlations")
def test_later_steps_wait_for_enough_rows_and_still_get_the_classes(digits):
    X, y = digits
    pipeline = make_streaming_pipeline(*steps()).partial_fit(X[:1], y[:1], classes=range(10))
    assert not hasattr(pipeline[-1], "coef_")
    stream(pipeline, X[1:6], y[1:6], 1)
    assert_array_equal(pipeline.classes_, range(10))


def test_resumes_from_a_checkpoint(digits):
    X, y = digits
    whole = stream(make_streaming_pipeline(*steps()), X, y, classes=range(10))
    half = stream(make_streaming_pipeline(*steps()), X[:900], y[:900], classes=range(10))
    resumed = stream(pickle.loads(state_of(half)), X[900:], y[900:])
    assert_array_equal(resumed.decision_function(X), whole.decision_function(X))


def test_nests_clones_and_is_searched(digits):
    X, y = digits
    scaler, cca, sgd = steps()
    nested = make_streaming_pipeline(make_streaming_pipeline(scaler, cca), sgd)
    flat = stream(make_streaming_pipeline(*steps()), X, y, classes=range(10))
    assert_allclose(stream(nested, X, y, classes=range(10))[-1].coef_, flat[-1].coef_)
    assert isinstance(clone(flat), StreamingPipeline) and isinstance(flat[:2], StreamingPipeline)
    assert GridSearchCV(flat, {"canonicalridge__k1": [1, 10]}, cv=2).fit(X, y).best_score_ > 0.9


def test_arguments_that_reach_no_step_are_refused(digits):
    with pytest.raises(ValueError, match="stepname__argument"):
        make_streaming_pipeline(*steps()).partial_fit(*digits, typo__classes=[0])
    with pytest.raises(ValueError, match="no step's partial_fit takes it"):
        make_streaming_pipeline(Normalizer()).partial_fit(*digits, sample_weight=digits[1])


def test_pickles_name_only_the_public_module():
    stored = pickle.dumps(make_streaming_pipeline(Normalizer()), protocol=0)
    assert b"cskcca.pipeline\nStreamingPipeline\n" in stored and b"skcca.pipeline." not in stored


def rotated_stream():
    X, y = blobs(900, 8, 6)
    pipeline = make_streaming_pipeline(CanonicalRidge(5), SGDClassifier(random_state=0))
    stream(pipeline, X, y, 100, classes=np.unique(y))
    assert not np.allclose(pipeline[:1].transform(X), pipeline[0].transform(X))
    return pipeline, X, y


@pytest.mark.parametrize("name", ["canonicalridge", "steps"])
def test_a_replaced_step_hands_on_its_own_scores(name):
    pipeline, X, y = rotated_stream()
    new = CanonicalRidge(5).fit(X, y)
    steps = [("canonicalridge", new), pipeline.steps[1]]
    pipeline.set_params(**{name: steps if name == "steps" else new})
    assert_allclose(pipeline[:1].transform(X), new.transform(X))


def test_a_step_that_changes_stays_in_its_axes_unless_its_width_changes():
    pipeline, X, y = rotated_stream()
    before = pipeline[:1].transform(X)
    assert_allclose(pipeline.set_params(sgdclassifier__alpha=0.1)[:1].transform(X), before)
    after = pipeline.set_params(canonicalridge__k1=3000.0)[:1].transform(X)
    assert np.diag(np.corrcoef(before.T, after.T), 5).min() > 0.9
    pipeline[0].set_params(n_components=3)
    assert_allclose(pipeline[:1].transform(X), pipeline[0].transform(X))
    head = pipeline[:1].set_params(canonicalridge__n_components=2).partial_fit(X, y)
    assert head.transform(X).shape == (900, 2)
