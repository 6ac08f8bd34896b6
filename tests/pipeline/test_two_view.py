"""TwoViewPipeline, against the same steps done by hand."""

import inspect
import io
import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSSVD
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest, VarianceThreshold, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    LabelBinarizer,
    LabelEncoder,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    PowerTransformer,
    StandardScaler,
)
from sklearn.utils import estimator_checks, get_tags

import skcca
from skcca import (
    CanonicalRidge,
    CanonicalRidgeCV,
    MultiviewCCA,
    ProbabilisticCanonicalRidge,
    SparseCovarianceCoder,
    metrics,
    stats,
)
from skcca.pipeline import TwoViewPipeline, make_streaming_pipeline

from ..helpers import stream

both_routings = pytest.mark.parametrize("routing", [False, True])


def two(x=None, y=None, estimator=None):
    estimator = CanonicalRidge(2) if estimator is None else estimator
    return TwoViewPipeline(estimator, x_transformer=x, y_transformer=y)


def scaled(estimator=None):
    return two(StandardScaler(), StandardScaler(), estimator)


def standard(view, weights=None):
    view = view - np.average(view, axis=0, weights=weights)
    return view / np.sqrt(np.average(view**2, axis=0, weights=weights))


def labels_of(y):
    return np.array(["low", "mid", "high"])[np.digitize(y[:, 0], np.quantile(y[:, 0], [0.3, 0.7]))]


@pytest.fixture
def texts():
    rng = np.random.default_rng(0)
    sentences = rng.integers(12, size=(120, 4))
    return [[" ".join(f"{side}{word}" for word in row) for row in sentences] for side in "ef"]


@pytest.fixture
def weights():
    return np.random.default_rng(0).exponential(size=400)


@pytest.mark.parametrize(
    "container", [list, iter, pd.Series, pl.Series, lambda v: np.array(v, "O")]
)
def test_text_pairs(container, texts):
    pipeline = two(TfidfVectorizer(), make_pipeline(FunctionTransformer(list), CountVectorizer()))
    pipeline.fit(*map(container, texts))
    X, y = TfidfVectorizer().fit_transform(texts[0]), CountVectorizer().fit_transform(texts[1])
    model = CanonicalRidge(2).fit(X, y)
    assert_allclose(pipeline.transform(*map(container, texts)), model.transform(X, y), atol=1e-9)
    assert_allclose(pipeline.transform_y(container(texts[1])), model.transform_y(y), atol=1e-9)
    assert_allclose(pipeline.predict_transformed(texts[0]), model.predict(X), atol=1e-9)
    assert not hasattr(pipeline.x_transformer, "vocabulary_")
    assert not hasattr(pipeline.estimator, "x_weights_")


@pytest.mark.parametrize(("routing", "n_jobs"), [(False, None), (True, 2)])
def test_a_search_fits_the_transformers_in_each_fold(routing, n_jobs, views):
    X, y = views
    kernel = Nystroem(n_components=15, gamma=0.02, random_state=0)
    grid = {"estimator__k1": [0.1, 10], "y_transformer__gamma": [0.01, 0.05]}
    with config_context(enable_metadata_routing=routing):
        search = GridSearchCV(two(kernel, clone(kernel)), grid, cv=2, n_jobs=n_jobs).fit(X, y)
    for number, params in enumerate(search.cv_results_["params"]):
        for fold, (train, test) in enumerate(KFold(2).split(X)):
            f = clone(kernel).fit(X[train]).transform
            g = clone(kernel).set_params(gamma=params["y_transformer__gamma"]).fit(y[train])
            model = CanonicalRidge(2, k1=params["estimator__k1"])
            model.fit(f(X[train]), g.transform(y[train]))
            found = search.cv_results_[f"split{fold}_test_score"][number]
            assert found == pytest.approx(model.score(f(X[test]), g.transform(y[test])))


@both_routings
def test_sits_before_a_classifier(routing, views):
    X, y = views[0], labels_of(views[1])
    nested = make_pipeline(two(StandardScaler(), "passthrough"), LogisticRegression())
    flat = make_pipeline(StandardScaler(), CanonicalRidge(2), LogisticRegression())
    with config_context(enable_metadata_routing=routing):
        found, expected = (
            cross_val_score(p, X, y, scoring="neg_log_loss", params={}) for p in (nested, flat)
        )
    assert_allclose(found, expected)


def test_fit_transform_passes_each_view_once_and_gives_only_x(views):
    calls = []
    count = FunctionTransformer(lambda view: calls.append(view.shape[1]) or view)
    scores = two(count, count, PLSSVD(2)).fit_transform(*views)
    assert sorted(calls) == [5, 6]
    assert_allclose(scores, PLSSVD(2).fit(*views).transform(views[0]))


def test_weights_reach_the_estimator_and_the_steps_that_take_them(views, weights):
    X, y = views
    ridge = CanonicalRidge(2, k1=300, k2=300)
    pipeline = two(StandardScaler(), make_pipeline(SimpleImputer(), StandardScaler()), ridge)
    data = standard(X, weights), standard(y, weights), weights
    expected = clone(ridge).fit(*data).score(*data)
    assert pipeline.fit(X, y, weights).score(X, y, weights) == pytest.approx(expected)
    assert scaled(ridge).partial_fit(X, y, None, weights).score(X, y, weights) == pytest.approx(
        expected
    )


def test_routed_weights_follow_the_requests(views, weights):
    X, y = views
    with config_context(enable_metadata_routing=True):
        ridge = CanonicalRidge(2, k1=300, k2=300).set_fit_request(sample_weight=True)
        ridge.set_score_request(sample_weight=True)
        yes, no = (StandardScaler().set_fit_request(sample_weight=flag) for flag in (True, False))
        pipeline = two(make_column_transformer((yes, slice(0, 6))), no, ridge)
        pipeline.set_score_request(sample_weight=True)  # scikit-learn 1.6 asks for this too
        rows = [(np.arange(400),) * 2]
        found = cross_val_score(pipeline, X, y, cv=rows, params={"sample_weight": weights})
        outer = make_pipeline(pipeline, "passthrough").fit(X, y, sample_weight=weights)
    data = standard(X, weights), standard(y), weights
    assert found[0] == pytest.approx(ridge.fit(*data).score(*data))
    assert_allclose(outer[0].canonical_correlations_, ridge.canonical_correlations_)


def test_groups_reach_the_estimator(views):
    groups, search = np.arange(400) % 7, CanonicalRidgeCV(2, cv=GroupKFold(2))
    found = scaled(search).fit(*views, groups=groups).estimator_.cv_results_
    expected = clone(search).fit(*map(standard, views), groups=groups).cv_results_
    assert_allclose(found["mean_test_score"], expected["mean_test_score"])
    assert stats.permutation_test(scaled(search), *views, 9, 0, groups=groups).p_value[0] == 0.1


@pytest.mark.parametrize("container", [np.array, list, pd.Series, pl.Series])
def test_a_vector_is_imputed_scaled_and_predicted_as_a_vector(container, views):
    X, y = views[0], 50 + 9 * views[1][:, 0]
    y[::10] = np.nan
    steps = make_pipeline(SimpleImputer(), StandardScaler())
    pipeline = two(SelectKBest(f_regression, k=3), steps, CanonicalRidge(1)).fit(X, container(y))
    filled = np.where(np.isnan(y), np.nanmean(y), y)
    kept = SelectKBest(f_regression, k=3).fit_transform(X, filled)
    assert_allclose(pipeline.predict(X), CanonicalRidge(1).fit(kept, filled).predict(kept))


@pytest.mark.parametrize("imputer", [SimpleImputer(add_indicator=True), KNNImputer()])
def test_predict_needs_no_inverse_of_an_imputer(imputer, views):
    X, y = views
    y[::10, 1] = np.nan
    expected = CanonicalRidge(2).fit(X, clone(imputer).fit_transform(y)).predict(X)[:, :5]
    assert_allclose(two(y=imputer).fit(X, y).predict(X), expected)


def test_predict_inverts_a_frozen_transformer_that_knows_names(views):
    X, y = views[0], pd.DataFrame(views[1]).add_prefix("c")
    power = PowerTransformer().fit(y)
    inner = CanonicalRidge(2).fit(X, power.transform(y)).predict(X)
    pipeline = two(y=FrozenEstimator(power)).fit(X, y)
    assert_allclose(
        pipeline.predict(X), power.inverse_transform(pd.DataFrame(inner, columns=y.columns))
    )
    assert list(pipeline.y_feature_names_in_) == list(y.columns)


@pytest.mark.parametrize(
    "encoder", [OneHotEncoder(), OrdinalEncoder(), LabelEncoder(), LabelBinarizer()], ids=repr
)
def test_encoded_labels_come_back_as_labels(encoder, views):
    X, y = views[0], labels_of(views[1])
    classifier = CanonicalRidge(2, target_type="labels")
    gives_codes = isinstance(encoder, OrdinalEncoder | LabelEncoder)
    pipeline = two(None, encoder, classifier if gives_codes else CanonicalRidge(2)).fit(X, list(y))
    expected = classifier.fit(X, y).predict(X)
    assert_array_equal(pipeline.predict(X), expected)
    assert_array_equal(pipeline.compact().predict(X), expected)


@pytest.mark.parametrize(
    "transformer",
    [
        Nystroem(),
        TfidfVectorizer(),
        VarianceThreshold(),
        FunctionTransformer(np.tanh),
        make_pipeline(Normalizer(), PCA()),
    ],
    ids=lambda step: type(step).__name__,
)
def test_methods_that_need_a_missing_inverse_are_absent(transformer):
    model = ProbabilisticCanonicalRidge()
    methods = "predict", "inverse_transform", "sample"
    assert [hasattr(two(None, transformer, model), m) for m in methods] == [False, True, False]
    assert [hasattr(two(transformer, None, model), m) for m in methods] == [True, False, False]
    with pytest.raises(AttributeError) as error:
        two(y=transformer).predict([[0.0]])
    assert "predict_transformed" in str(error.value.__cause__)


@pytest.mark.filterwarnings("ignore:Skipping features without any observed")
def test_an_inverse_that_would_be_wrong_is_refused(views):
    X, y = views
    with pytest.raises(ValueError, match="only whole codes"):
        two(y=OneHotEncoder(drop="first")).fit(X, labels_of(y)).predict(X)
    y[:, 0] = np.nan
    with pytest.raises(ValueError, match="keep_empty_features"):
        two(y=SimpleImputer(add_indicator=True)).fit(X, y).predict(X)


def test_probabilistic_methods(views):
    X, y = views
    pipeline, (a, b) = scaled(ProbabilisticCanonicalRidge(2)).fit(X, y), map(standard, views)
    model = ProbabilisticCanonicalRidge(2).fit(a, b)
    assert_allclose(pipeline.score_samples(X, y), model.score_samples(a, b))
    assert_allclose(pipeline.score_samples(X), model.score_samples(a))
    assert_allclose(pipeline.posterior(y=y)[0], model.posterior(y=b)[0])
    for found, drawn, view in zip(pipeline.sample(5, 0), model.sample(5, 0), views, strict=True):
        assert_allclose(found, drawn * view.std(axis=0) + view.mean(axis=0))
    Z = model.transform(a)
    expected = model.inverse_transform(Z) * X.std(axis=0) + X.mean(axis=0)
    assert_allclose(pipeline.inverse_transform(Z), expected)


@pytest.mark.filterwarnings("ignore:fit did not converge")
def test_encode_pairs(views):
    coder = SparseCovarianceCoder(4, max_iter=2, random_state=0)
    data = [StandardScaler().fit_transform(view) for view in views]
    expected = clone(coder).fit(*data).encode_pairs(*data)
    assert_allclose(scaled(coder).fit(*views).encode_pairs(*views), expected)


def test_predict_log_proba(views):
    X, y = views[0], labels_of(views[1])
    pipeline = two(StandardScaler(), OrdinalEncoder(), CanonicalRidge(2, target_type="labels"))
    expected = (
        CanonicalRidge(2, target_type="labels").fit(standard(X), y).predict_log_proba(standard(X))
    )
    assert_allclose(pipeline.fit(X, y).predict_log_proba(X), expected)
    assert not hasattr(two().fit(*views), "predict_log_proba")


def multiview():
    return MultiviewCCA(2, views={"first": slice(0, 2), "rest": slice(2, None)})


@pytest.mark.parametrize("with_y", [False, True])
def test_transform_views(with_y, views):
    given = views[: 1 + with_y]
    model = multiview().fit(*map(standard, views))
    expected = model.transform_views(*map(standard, given))
    scores = scaled(multiview()).fit(*views).transform_views(*given)
    assert list(scores) == ["first", "rest", "y"][: 2 + with_y]
    for name in expected:
        assert_allclose(scores[name], expected[name], atol=1e-9)
    assert not hasattr(two(), "transform_views")


def test_transform_views_gives_tables_with_the_index_that_a_transformer_dropped(views):
    X, y = (pd.DataFrame(view, index=np.arange(400) + 7) for view in views)
    scalers = (StandardScaler().set_output(transform="default") for _ in "xy")
    pipeline = two(*scalers, multiview()).fit(X, y)
    with config_context(transform_output="pandas"):
        tables = list(pipeline.transform_views(X, y).values())
    tables += pipeline.set_output(transform="pandas").transform_views(X, y).values()
    for table in tables:
        assert table.index.equals(X.index)
        assert_array_equal(table.columns, pipeline.get_feature_names_out())


def test_a_multiview_model_is_found_inside_the_pipeline(views):
    result = stats.selection_frequency(scaled(multiview()), *views, 2, random_state=0)
    assert list(result.frequency) == ["first", "rest", "y"]
    assert list(stats.bootstrap(scaled(multiview()), *views, 5).loadings) == ["first", "rest", "y"]


def test_the_pipeline_has_every_method_of_the_estimators_but_merge():
    methods = {
        name
        for estimator in map(vars(skcca).get, skcca.__all__)
        if hasattr(estimator, "fit")
        for name, _ in inspect.getmembers(estimator, inspect.isfunction)
        if not name.startswith("_") and not name.endswith("_request")
    }
    assert methods - set(dir(TwoViewPipeline)) == {"merge"}


def test_methods_follow_the_estimator(views):
    for name in ("posterior", "sample", "score_samples", "encode_pairs", "merge"):
        assert not hasattr(two(), name)
    X, y = views[0], labels_of(views[1])
    pipeline = two(StandardScaler(), OrdinalEncoder(), LogisticRegression()).fit(X, y)
    model = LogisticRegression().fit(standard(X), y)
    assert_allclose(pipeline.predict_proba(X), model.predict_proba(standard(X)))
    assert_allclose(pipeline.decision_function(X), model.decision_function(standard(X)))
    assert_array_equal(pipeline.classes_, model.classes_)
    for name in ("transform", "fit_transform", "transform_y", "set_output", "partial_fit"):
        assert not hasattr(pipeline, name)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_indexes_that_differ_warn_once(output, views):
    X, y = pd.DataFrame(views[0]), pd.DataFrame(views[1], index=np.arange(400) + 1)
    pipeline = two(*(StandardScaler().set_output(transform=output) for _ in "xy"))
    for method in (pipeline.partial_fit, pipeline.fit, pipeline.score, pipeline.transform):
        with pytest.warns(UserWarning, match="different indexes") as caught:
            method(X, y)
        assert len(caught) == 1
    with pytest.raises(ValueError, match="same index"):
        pipeline.fit(X, y.set_index(X.index[::-1]))


def test_pandas_output_has_the_index_that_a_transformer_dropped(views):
    X, y = pd.DataFrame(views[0], index=np.arange(400) + 7), views[1]
    pipeline = two(StandardScaler().set_output(transform="default"))
    with config_context(transform_output="pandas"):
        assert pipeline.fit_transform(X, y).index.equals(X.index)
    scores = pipeline.set_output(transform="pandas").transform(X)
    assert scores.index.equals(X.index) and list(scores) == ["canonicalridge0", "canonicalridge1"]


def test_a_refused_fit_is_explained_and_changes_nothing(views):
    X, y = views
    pipeline = scaled().fit(X, y)
    before = pipeline.transform(X, y)
    with pytest.raises(ValueError, match="X has 400 rows and y has 399"):
        pipeline.set_params(x_transformer=SelectKBest(f_regression, k=2)).fit(X, y[1:, 0])
    with pytest.raises(ValueError, match="sample_weight has negative"):
        pipeline.fit(X, y, -np.ones(400))
    with pytest.raises(ValueError, match="y_transformer requires y"):
        pipeline.fit(X)
    with pytest.raises(TypeError, match="x_transformer must have fit and transform"):
        pipeline.set_params(x_transformer="drop").fit(X, y)
    head, tail = FunctionTransformer(lambda v: v[:-1]), FunctionTransformer(lambda v: v[1:])
    with pytest.raises(ValueError, match="y_transformer turned 400 rows of y into 399"):
        pipeline.set_params(x_transformer=head, y_transformer=tail).fit(X, y)
    assert_array_equal(pipeline.transform(X, y), before)


def test_attributes_describe_the_input_and_not_the_transformed_features(views):
    X = pd.DataFrame(views[0]).add_prefix("c")
    pipeline = two(make_pipeline("passthrough", PCA(3))).fit(X, views[1])
    assert pipeline.n_features_in_ == 6 and list(pipeline.feature_names_in_) == list(X)
    assert not hasattr(pipeline, "classes_") and not hasattr(pipeline, "coef_")
    assert "PCA" in pipeline._repr_html_()


def test_tags_follow_the_transformer():
    def takes(transformer):
        tags = get_tags(two(transformer)).input_tags
        return {name for name in ("string", "sparse", "allow_nan") if getattr(tags, name)}

    assert takes(None) == {"sparse"}
    assert takes(make_pipeline(TfidfVectorizer(), Normalizer())) == {"string"}
    assert takes(StandardScaler()) == set()
    assert takes(make_pipeline(StandardScaler(), SimpleImputer())) == {"allow_nan"}


def test_a_stream_of_text_resumes_and_equals_fit(texts):
    X, y = (np.array(side, dtype=object) for side in texts)
    pipeline = two(HashingVectorizer(n_features=16), FrozenEstimator(TfidfVectorizer().fit(y)))
    whole = stream(clone(pipeline), X, y, 20)
    stored = pickle.dumps(stream(clone(pipeline), X[:60], y[:60], 20))
    assert b"skcca.pipeline._" not in stored
    resumed = stream(pickle.loads(stored), X[60:], y[60:], 20)
    assert_array_equal(resumed.transform(X, y), whole.transform(X, y))
    assert_allclose(whole.transform(X, y), pipeline.fit(X, y).transform(X, y), atol=1e-8)


def test_partial_fit_needs_transformers_that_stream():
    assert hasattr(two(make_streaming_pipeline(Normalizer(), StandardScaler())), "partial_fit")
    for step in (PCA(), make_pipeline(StandardScaler()), make_streaming_pipeline(PCA())):
        assert not hasattr(two(step), "partial_fit") and not hasattr(two(y=step), "partial_fit")


def test_learning_transformers_equal_a_loop_and_warn_unless_the_estimator_forgets(views):
    X, y = views
    model, f, g = CanonicalRidge(2, half_life=200), StandardScaler(), StandardScaler()
    pipeline = stream(scaled(model), X, y)
    for a, b in zip(np.split(X, 4), np.split(y, 4), strict=True):
        model.partial_fit(f.partial_fit(a).transform(a), g.partial_fit(b).transform(b))
    assert_array_equal(pipeline.transform(X), model.transform(f.transform(X)))
    with pytest.warns(UserWarning, match="y_transformer is still learning"):
        stream(two(y=StandardScaler()), X, y)


def test_a_refused_batch_changes_nothing(views):
    X, y = views
    pipeline, bad = scaled(CanonicalRidge(2, half_life=200)), y + 5
    bad[3, 0] = np.nan
    with pytest.raises(ValueError, match="y contains NaN"):
        pipeline.partial_fit(X, bad)
    with pytest.raises(NotFittedError):
        pipeline.transform(X)
    before = pipeline.partial_fit(X, y).transform(X, y)
    with pytest.raises(ValueError, match="y contains NaN"):
        pipeline.partial_fit(X + 5, bad)
    with pytest.raises(ValueError, match="n_components"):
        make_streaming_pipeline(pipeline, CanonicalRidge(4)).partial_fit(X + 5, y)
    assert_array_equal(pipeline.transform(X, y), before)


def test_a_stateless_transformer_still_checks_the_columns_of_a_stream(views):
    X = pd.DataFrame(views[0]).add_prefix("c")
    pipeline = two(Normalizer()).partial_fit(X, views[1])
    with pytest.raises(ValueError, match="same order"):
        pipeline.partial_fit(X.iloc[:, ::-1], views[1])


@pytest.mark.parametrize("encoder", [OrdinalEncoder(), OneHotEncoder()], ids=repr)
def test_classes_are_given_as_y_holds_them(encoder, views):
    labels = labels_of(views[1])
    X, y = views[0][labels.argsort()], np.sort(labels)
    frozen = FrozenEstimator(encoder.fit(y[:, None]))
    pipeline = stream(two(y=frozen), X, y, classes={"low", "mid", "high"})
    assert_array_equal(
        pipeline.predict(X), CanonicalRidge(2, target_type="labels").fit(X, y).predict(X)
    )


def test_parameters_set_in_mid_stream_are_followed_or_refused(views):
    X, y = views
    shift = FunctionTransformer(np.clip, kw_args={"a_min": -1e9, "a_max": 1e9})
    file = io.BytesIO()
    joblib.dump(two(make_pipeline(shift)).partial_fit(X[:200], y[:200]), file)
    pipeline = joblib.load(io.BytesIO(file.getvalue()))
    pipeline.set_params(estimator__k1=500.0).partial_fit(X[200:], y[200:])
    assert_allclose(pipeline.transform(X), CanonicalRidge(2, k1=500.0).fit(X, y).transform(X))
    with pytest.raises(ValueError, match="half_life changed"):
        pipeline.set_params(estimator__half_life=9).partial_fit(X, y)
    with pytest.raises(ValueError, match="y_transformer changed"):
        pipeline.set_params(estimator__half_life=None, y_transformer=shift).partial_fit(X, y)


WRAPPERS = {
    "bare": lambda pipeline: pipeline,
    "search": lambda pipeline: GridSearchCV(pipeline, {"estimator__scale": ["range"]}, cv=2),
    "last step": lambda pipeline: make_pipeline(FunctionTransformer(), pipeline),
}
wrapped = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


@wrapped
def test_stats_and_metrics_see_the_transformed_views(wrap, views):
    outer, data = wrap(two(PCA(4), PCA(3))), (PCA(4).fit_transform(views[0]),)
    data += (PCA(3).fit_transform(views[1]),)
    model = CanonicalRidge(2)
    found, expected = (
        stats.permutation_test(*own, 9, 0) for own in ((outer, *views), (model, *data))
    )
    assert_allclose(found.statistic, expected.statistic)
    outer.fit(*views), model.fit(*data)
    assert_allclose(stats.bootstrap(outer, *views, 9, 0).y_loadings.estimate, model.y_loadings_)
    for name in ("proportion_of_correlation_captured", "variance_explained", "redundancy"):
        function = getattr(metrics, name)
        assert_allclose(function(outer, *views), function(model, *data))


@pytest.fixture
def plot():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    yield pytest.importorskip("skcca.plot")
    pyplot.close("all")


@wrapped
def test_plots_name_the_words_of_both_views(wrap, plot, texts):
    outer = wrap(two(TfidfVectorizer(), make_pipeline(TfidfVectorizer(), Normalizer())))
    circle = plot.CorrelationCircleDisplay.from_estimator(outer.fit(*texts))
    assert list(circle.x_names) == sorted(f"e{word}" for word in range(12))
    assert list(circle.y_names) == sorted(f"f{word}" for word in range(12))
    X, y = (TfidfVectorizer().fit_transform(side) for side in texts)
    shown = plot.PairedScoresDisplay.from_estimator(outer, *texts).y_scores
    assert_allclose(shown, CanonicalRidge(2).fit(X, y).transform_y(y)[:, 0], atol=1e-8)


def test_plots_name_columns_and_classes(plot, views):
    def names(pipeline, X, y):
        circle = plot.CorrelationCircleDisplay.from_estimator(pipeline.fit(X, y))
        return circle.x_names[0], circle.y_names[0]

    X, y = pd.DataFrame(views[0]).add_prefix("c"), views[1]
    assert names(make_pipeline(StandardScaler(), scaled()), X, y) == ("c0", "y0")
    assert names(two(FunctionTransformer(np.asarray), PCA()), X, y) == ("x0", "pca0")
    assert names(two(y=OrdinalEncoder()), X, labels_of(y)) == ("c0", "high")
    with pytest.raises(NotFittedError):
        plot.LoadingsDisplay.from_estimator(scaled())


# The checks feed whole-number targets, tiny samples and rank-deficient views.
tolerant = pytest.mark.filterwarnings(
    "ignore:predict returns numbers",
    "ignore:The high training correlations",
    "ignore:Can't check dok sparse matrix",
    "ignore:Support for the dataframe interchange protocol",
    "ignore:._transformer is still learning",
    "ignore:invalid value:RuntimeWarning:sklearn",  # a scaler, on the check of a y of NaN
)
CHECKED = [
    two(estimator=CanonicalRidge()),
    two(
        StandardScaler(with_mean=False), StandardScaler(), CanonicalRidge(target_type="continuous")
    ),
]
CHECKS = estimator_checks.parametrize_with_checks(CHECKED)


@tolerant
@pytest.mark.parametrize(CHECKS.args[0], list(CHECKS.args[1]), **CHECKS.kwargs)
def test_estimator_checks(estimator, check):
    check(estimator)


@tolerant
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_global_output_transform_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
@pytest.mark.parametrize("estimator", CHECKED, ids=["plain", "scaled"])
def test_checks_that_the_standard_set_leaves_out(estimator, check):
    getattr(estimator_checks, check)("TwoViewPipeline", estimator)
