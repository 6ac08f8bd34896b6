import pickle
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import orthogonal_procrustes
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from skcca import CanonicalRidge, MultiviewCCA
from skcca._base.alignment import Alignment
from skcca.datasets import make_paired_views
from skcca.pipeline import TwoViewPipeline, make_streaming_pipeline

from ..estimators import CODERS, LINEAR, each, make
from ..helpers import blobs, column_correlations, state_of

EARLY = slice(1000)


@pytest.fixture(scope="module")
def tied():
    """Equal correlations leave the axes to chance."""
    X, y = make_paired_views(3000, 6, 5, correlations=(0.9, 0.9, 0.9), random_state=0)
    return X * np.geomspace(0.5, 50, 6) + 100, y


def nearest_rotation(new, old):
    """Align lists of views' scores by the textbook's method, on the rows themselves."""
    centred = [np.vstack([own - own.mean(axis=0) for own in views]) for views in (new, old)]
    turn = orthogonal_procrustes(*centred)[0]
    return [(a - a.mean(axis=0)) @ turn + b.mean(axis=0) for a, b in zip(new, old, strict=True)]


@each(LINEAR)
def test_it_is_the_nearest_rotation_on_the_training_rows(name, tied):
    X, y = tied
    early, late = CanonicalRidge(3).fit(X[EARLY], y[EARLY]), make(name, 3).fit(X, y)
    aligned = pickle.loads(pickle.dumps(late.compact(align_to=early.compact())))
    expected = nearest_rotation(late.transform(X, y), early.transform(X, y))
    assert_allclose(aligned.transform(X, y), expected, atol=0.02 if name == "rsg+" else 1e-6)
    assert_allclose(aligned.transform(X), (X - aligned.x_mean_) @ aligned.x_weights_, atol=1e-9)
    assert_allclose(aligned.predict(X), late.predict(X))
    assert aligned.score(X, y) == pytest.approx(late.score(X, y))


def test_powers_confounds_and_an_aligned_reference_count(tied):
    X, y = tied
    model = CanonicalRidge(3, confounds=[5], correlation_power=2)
    first, second, third = (deepcopy(model).fit(X[:n], y[:n]) for n in (500, 1000, 3000))
    second = second.compact(align_to=first)
    expected = nearest_rotation(third.transform(X, y), second.transform(X, y))
    assert_allclose(third.compact(align_to=second).transform(X, y), expected, atol=1e-8)


def test_several_views_turn_together(tied):
    X, y = tied
    model = MultiviewCCA(2, views={"a": [0, 1, 2], "b": [5, 4, 3]})
    early, late = deepcopy(model).fit(X[EARLY], y[EARLY]), model.fit(X, y)
    aligned = late.compact(align_to=early)
    new, old, found = (list(m.transform_views(X, y).values()) for m in (late, early, aligned))
    assert_allclose(found, nearest_rotation(new, old), atol=1e-8)
    assert column_correlations(aligned.transform(X), early.transform(X)).min() > 0.9
    assert_allclose(aligned.predict(X), late.predict(X))


def test_spare_components_fill_the_earlier_axes(tied):
    X, y = tied
    early, late = CanonicalRidge(2).fit(X[EARLY], y[EARLY]), CanonicalRidge(3).fit(X, y)
    aligned = late.compact(align_to=early)
    assert aligned.n_components_ == len(aligned.get_feature_names_out()) == 2
    assert column_correlations(aligned.transform(X), early.transform(X)).min() > 0.99
    with pytest.raises(ValueError, match="align_to has 3 components"):
        early.compact(align_to=late)


@each(CODERS)
@pytest.mark.parametrize("positive", [True, False])
def test_atoms_take_the_earlier_order_and_codes_stay_sparse(name, positive):
    X, y = blobs(900, 12, 4, noise=0.3)
    early, late = (
        make(name, 3, positive_code=positive, target_type="labels").fit(X[:n], y[:n])
        for n in (600, 900)
    )
    early, turn = early.compact(), np.eye(3)[[2, 0, 1]] * [1, 1 if positive else -1, 1]
    reordered = replace(early._learned.compact, alignment=Alignment(turn, (), 1.0))
    early._learned = replace(early._learned, compact=reordered)
    aligned = late.compact(align_to=early)
    assert_array_equal(aligned.transform(X), late.transform(X) @ turn)
    assert_array_equal(aligned.predict(X), late.predict(X))


def test_unrelated_models_warn_and_other_kinds_are_refused(tied):
    X, y = np.random.default_rng(0).standard_normal((2, 2000, 40))
    early, late = (CanonicalRidge(1).fit(X[half::2], y[half::2]) for half in (0, 1))
    with pytest.warns(UserWarning, match="agree poorly"):
        late.compact(align_to=early)
    with pytest.raises(ValueError, match="X has 6 features"):
        late.compact(align_to=CanonicalRidge(1).fit(*tied))
    with pytest.raises(TypeError, match="align_to must be a fitted linear model"):
        late.compact(align_to=make("online").fit(*tied))


@pytest.mark.parametrize(
    "transformer", [None, StandardScaler(), make_pipeline(StandardScaler(), PCA(whiten=True))]
)
def test_a_pipeline_is_aligned_through_transformers_that_were_fitted_again(transformer, tied):
    X, y = tied
    pipeline = TwoViewPipeline(CanonicalRidge(3), x_transformer=transformer, y_transformer=PCA())
    early, late = deepcopy(pipeline).fit(X[EARLY], y[EARLY]), pipeline.fit(X, y)
    aligned = pickle.loads(pickle.dumps(late.compact(align_to=early.compact())))
    expected = nearest_rotation(late.transform(X, y), early.transform(X, y))
    assert_allclose(aligned.transform(X, y), expected, atol=1e-8)
    assert_allclose(aligned.predict(X), late.predict(X))


@pytest.mark.parametrize("words", [TfidfVectorizer(), HashingVectorizer(n_features=2**12)])
def test_text_is_aligned_whether_or_not_the_vocabulary_grows(words):
    rng = np.random.default_rng(0)
    topics, common = rng.integers(4, size=(600, 1)), np.arange(600)[:, None] // 200
    X, y = (
        [" ".join(f"w{word}" for word in row) for row in np.c_[common + 10, own]]
        for own in 20 + 10 * topics + rng.integers(10, size=(2, 600, 8))
    )
    pipeline = TwoViewPipeline(
        CanonicalRidge(3, k1=1, k2=1), x_transformer=words, y_transformer=words
    )
    early, late = deepcopy(pipeline).fit(X[:200], y[:200]), pipeline.fit(X, y)
    assert column_correlations(late.transform_y(y), early.transform_y(y)).min() < 0.9
    aligned = late.compact(align_to=early)
    assert column_correlations(aligned.transform_y(y), early.transform_y(y)).min() > 0.98


def test_a_transformer_that_cannot_be_matched_must_be_frozen(views):
    X, y = views
    kernel = Nystroem(n_components=20, gamma=0.01, random_state=0)
    early, late = (
        TwoViewPipeline(CanonicalRidge(2), x_transformer=kernel).fit(X[:n], y[:n])
        for n in (300, 400)
    )
    with pytest.raises(ValueError, match="another fit of Nystroem"):
        late.compact(align_to=early)
    late.set_params(x_transformer=FrozenEstimator(early.x_transformer_)).fit(X, y)
    found = late.compact(align_to=pickle.loads(pickle.dumps(early))).transform(X)
    assert column_correlations(found, early.transform(X)).min() > 0.9


def test_a_streaming_pipeline_is_compacted_and_aligned(tied):
    X, y = tied
    pipeline = make_streaming_pipeline(
        StandardScaler(), CanonicalRidge(3), Normalizer(), align=False
    )
    early = pipeline.partial_fit(X[:300], y[:300]).compact()
    stored, before = early.transform(X), state_of(early)
    pipeline.partial_fit(X[300:], y[300:])
    assert column_correlations(pipeline.transform(X), stored).min() < 0.9
    assert column_correlations(pipeline.compact(align_to=early).transform(X), stored).min() > 0.98
    with pytest.raises(ValueError, match="is a compact copy"):
        early.partial_fit(X, y)
    assert state_of(early) == before


def test_scores_from_which_a_later_step_has_learned_are_not_turned():
    X, y = blobs(300, 6, 3)
    pipeline = make_streaming_pipeline(CanonicalRidge(2), SGDClassifier(random_state=0))
    compact = pipeline.partial_fit(X, y, classes=np.unique(y)).compact()
    assert_array_equal(compact.predict(X), pipeline.predict(X))
    with pytest.raises(ValueError, match="from which SGDClassifier has learned"):
        pipeline.compact(align_to=compact)
    assert_allclose(
        pipeline[:-1].compact(align_to=compact[:-1]).transform(X), compact[0].transform(X)
    )
    with pytest.raises(TypeError, match="No step"):
        pipeline[-1:].compact()


def test_a_changed_step_behind_one_that_cannot_be_undone_is_refused(views):
    steps = make_pipeline(PCA(4), Normalizer())
    old, new = (
        TwoViewPipeline(CanonicalRidge(2), x_transformer=steps).fit(views[0][:n], views[1][:n])
        for n in (200, 400)
    )
    with pytest.raises(ValueError, match="behind Normalizer"):
        new.compact(align_to=old)
