import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from scipy.optimize import linear_sum_assignment
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcca import SparseCovarianceCoder
from skcca._core.rows import Rows
from skcca._core.running_stats import RunningStats
from skcca._sparse_coder.noise import noise_form
from skcca.datasets import make_cluttered_digits

from ..helpers import blobs, state_of, stream

SOLVERS = pytest.mark.parametrize("solver", ["online", "gradient"])


@pytest.fixture(scope="module")
def digits():
    """Small digits under clutter of much larger variance."""
    X, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    X = X / 16 + 0.5 * rng.standard_normal((len(X), 12)) @ rng.standard_normal((12, 64))
    order = rng.permutation(len(X))
    return X[order[:1300]], y[order[:1300]], X[order[1300:]], y[order[1300:]]


def accuracy(features, X, y, X_test, y_test):
    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return classifier.fit(features.transform(X), y).score(features.transform(X_test), y_test)


@pytest.mark.parametrize("positive", [True, False])
@SOLVERS
def test_recovers_a_planted_dictionary(solver, positive):
    rng = np.random.default_rng(0)
    atoms = rng.standard_normal((12, 40))
    codes = (rng.random((6000, 12)) < 0.15) * rng.uniform(1, 3, (6000, 12))
    codes *= 1 if positive else rng.choice([-1, 1], codes.shape)
    X, y = np.hsplit(codes @ atoms + 0.2 * rng.standard_normal((6000, 40)), [28])
    model = SparseCovarianceCoder(12, solver=solver, positive_code=positive, random_state=0)
    found = np.hstack([model.fit(X, y).x_components_, model.y_components_])
    cosines = abs(found @ atoms.T) / np.outer(
        linalg.norm(found, axis=1), linalg.norm(atoms, axis=1)
    )
    assert cosines[linear_sum_assignment(-cosines)].mean() >= 0.95
    # Above its floor, the noise is what the atoms leave, and not the whole variance.
    assert np.trace(model.y_noise_covariance_) < 0.25 * y.var(axis=0).sum()


@pytest.mark.parametrize("noise", ["full", "low_rank", "diagonal"])
@pytest.mark.parametrize("positive", [True, False])
def test_codes_are_scikit_learns_lasso_on_the_whitened_problem(positive, noise, digits):
    X, y = digits[:2]
    model = SparseCovarianceCoder(
        15, positive_code=positive, noise=noise, transform_tol=1e-9, tol=0.1, random_state=0
    ).fit(X, y)
    noises = [model.x_noise_covariance_, model.y_noise_covariance_]
    whiten = [linalg.inv(linalg.cholesky(s if s.ndim == 2 else np.diag(s))) for s in noises]
    atoms = [model.x_components_ @ whiten[0], model.y_components_ @ whiten[1]]
    rows = [(X[:20] - model.x_mean_) @ whiten[0], (np.eye(10)[y[:20]] - model.y_mean_) @ whiten[1]]

    def lasso(atoms, rows, alpha):
        options = {"fit_intercept": False, "positive": positive, "tol": 1e-13, "max_iter": 10**5}
        return Lasso(alpha / rows.shape[1], **options).fit(atoms.T, rows.T).coef_

    assert_allclose(linalg.norm(np.hstack(atoms), axis=1), 1)
    joint = lasso(np.hstack(atoms), np.hstack(rows), model.alpha)
    assert_allclose(model.encode_pairs(X[:20], y[:20]), joint, atol=1e-6)
    lengths = linalg.norm(atoms[0], axis=1)
    alone = lasso(atoms[0] / lengths[:, None], rows[0], model.transform_alpha) / lengths
    assert_allclose(model.transform(X[:20]), alone, atol=1e-6)
    assert_array_equal(model.transform(X[:20]) == 0, alone == 0)


@SOLVERS
def test_beats_pca_under_clutter_whatever_the_units(solver, digits):
    X, y, X_test, y_test = digits
    model = SparseCovarianceCoder(16, solver=solver, random_state=0)
    plain = accuracy(model.fit(X, y), *digits)
    assert plain > accuracy(PCA(16).fit(X), *digits) + 0.1
    scaled = accuracy(model.fit(X * 255, y), X * 255, y, X_test * 255, y_test)
    assert scaled == pytest.approx(plain, abs=0.01)


def test_a_code_does_not_depend_on_its_batch_or_on_jobs(digits):
    X, y = digits[:2]
    model = SparseCovarianceCoder(80, tol=0.3, random_state=0).fit(X, y)
    together = model.transform(X)
    alone = np.vstack([model.transform(row[None]) for row in X[:30]])
    assert_allclose(alone, together[:30], atol=1e-3 * together.max())
    assert_allclose(model.set_params(n_jobs=2).transform(X), together, atol=1e-3 * together.max())


def test_score_is_explained_variance_and_ranks_poor_settings_low(digits):
    X, y, X_test, y_test = digits

    def score(**params):
        model = SparseCovarianceCoder(20, tol=0.03, random_state=0, **params)
        return model.fit(X, y).score(X_test, y_test)

    assert score() > max(score(k1=1e4), score(k2=1e5), score(transform_alpha=4.0)) + 0.03
    target = np.column_stack([X[:, 0], y + 0.5])
    model = SparseCovarianceCoder(8, tol=0.1, random_state=0).partial_fit(X, target)
    codes = model.transform(X)
    error = (
        ((LinearRegression().fit(codes, target).predict(codes) - target) ** 2).mean(axis=0).sum()
    )
    assert model.score(X, target) == pytest.approx(1 - error / target.var(axis=0).sum(), abs=0.003)


def test_a_stream_nears_fit_in_constant_memory(digits):
    X, y = digits[:2]
    model, sizes = SparseCovarianceCoder(20, batch_size=130, random_state=0), []
    for _ in range(16):  # the held-out rows have filled their room half way through
        sizes.append(len(state_of(stream(model, X, y, 256))))
    assert sizes[-1] < 1.01 * sizes[8]
    fitted = SparseCovarianceCoder(20, random_state=0).fit(X, y)
    assert accuracy(model, *digits) > accuracy(fitted, *digits) - 0.03


def test_weights_choose_between_two_labellings(digits):
    X, y, X_test, y_test = digits
    twice, labels = np.vstack([X, X]), np.append(y, (y + 1) % 10)
    model = SparseCovarianceCoder(20, tol=0.03, random_state=0, target_type="labels")
    model.fit(twice, labels, np.repeat([1.0, 0.05], len(X)))
    assert (model.predict(X_test) == y_test).mean() > 0.75


def test_auto_floor_is_the_mean_variance_unless_that_hides_the_labels(digits):
    X, y = digits[:2]

    def floor_share(X, y):
        model = SparseCovarianceCoder(10, random_state=0).partial_fit(X, y)
        units = X.var(axis=0) / abs(X - X.mean(axis=0)).mean(axis=0)
        noise = model.x_noise_covariance_ / np.outer(units, units)
        return linalg.eigvalsh(noise)[0] / (X / units).var(axis=0).mean()

    assert floor_share(X, y) < 0.02
    assert floor_share(X, np.arange(len(y)) % 10) == pytest.approx(1, abs=0.01)


@pytest.mark.filterwarnings("ignore:fit did not converge")
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_stays_finite_and_useful_over_many_passes_of_a_small_unscaled_table(load):
    X, y = load(return_X_y=True)
    model = SparseCovarianceCoder(
        12, tol=0, max_iter=200, random_state=0, target_type="labels"
    ).fit(X[::2], y[::2])
    assert (model.predict(X[1::2]) == y[1::2]).mean() > 0.8


@pytest.mark.parametrize(
    ("n_varying", "n_constant", "density", "noise"),
    [
        (1500, 0, 1, "full"),
        (1500, 1500, 1, "full"),
        (1500, 1501, 1, "low_rank"),
        (1501, 0, 1, "low_rank"),
        (1501, 0, 0.01, "diagonal"),
        (1500, 0, 0.01, "full"),
    ],
)
def test_auto_noise_goes_by_the_columns_that_vary(n_varying, n_constant, density, noise):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, n_varying)) * (rng.random((300, n_varying)) < density)
    rows = Rows((np.hstack([X, np.ones((300, n_constant))]), X[:, :1]), np.ones(300))
    stats, views = RunningStats.clipping().after((rows,))
    form = noise_form("auto", views[0].rows, stats, 0, rng)
    assert (form if isinstance(form, str) else "low_rank") == noise


@pytest.mark.parametrize(("n_rows", "rank"), [(60, 30), (255, 128), (256, 256), (600, 256)])
def test_low_rank_noise_has_half_as_many_factors_as_few_rows(n_rows, rank):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 300))
    stats, views = RunningStats.clipping().after((Rows((X, X[:, :1]), np.ones(n_rows)),))
    assert noise_form("low_rank", views[0].rows, stats, 0, rng).shape == (300, rank)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("width", "solver"), [(1500, "online"), (1501, "online"), (1501, "gradient")]
)
def test_clutter_is_ignored_on_both_sides_of_the_switch_to_low_rank_noise(width, solver):
    X, labels = blobs(2500, width, 4, noise=8.0)
    rng = np.random.default_rng(1)
    X += 8 * rng.standard_normal((2500, 12)) @ rng.standard_normal((12, width))
    model = SparseCovarianceCoder(solver=solver, random_state=0, target_type="labels").partial_fit(
        X[:2000], labels[:2000]
    )
    assert np.mean(model.predict(X[2000:]) == labels[2000:]) > 0.95
    assert model.score(X[2000:], labels[2000:]) > 0.4


def test_classes_of_one_row_are_told_apart():
    X, labels = blobs(400, 20, 8, noise=0.5)
    first = np.unique(labels, return_index=True)[1]
    model = SparseCovarianceCoder(random_state=0, target_type="labels").fit(X[first], labels[first])
    assert np.mean(model.predict(X) == labels) > 0.9


@SOLVERS
def test_fit_warns_and_reports_a_falling_objective(solver, digits, capsys):
    model = SparseCovarianceCoder(20, solver=solver, max_iter=8, tol=0, verbose=1, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_iter=8"):
        model.fit(*digits[:2])
    assert model.n_iter_ == len(model.objective_history_) == 8
    assert model.objective_history_[-1] < model.objective_history_[0]
    assert capsys.readouterr().out.count("objective") == 8


@pytest.mark.slow
def test_cluttered_digits_reach_the_target(data_file):
    data_file("mnist.npz"), data_file("fashion_mnist.npz")
    X, y = make_cluttered_digits()
    model = SparseCovarianceCoder(32, random_state=0).fit(X, y)
    assert accuracy(model, X, y, *make_cluttered_digits(subset="test")) >= 0.77


@pytest.mark.parametrize("seed", range(3))
def test_classes_that_differ_where_they_do_not_vary_are_parted_from_few_rows(seed):
    along, y = np.random.default_rng(seed).normal(0, 3, 100), np.arange(100) % 2
    X = np.column_stack([along + y, along - y, along])
    model = SparseCovarianceCoder(target_type="labels", random_state=0).fit(X[:8], y[:8])
    assert np.mean(model.predict(X[8:]) == y[8:]) > 0.95


@pytest.mark.parametrize("n_rows", [6, 20, 300])
def test_low_rank_noise_classifies_from_few_rows(n_rows):
    rng, y = np.random.default_rng(0), np.arange(400) % 3
    X = rng.standard_normal((3, 400))[y] + rng.standard_normal((400, 400))
    model = SparseCovarianceCoder(noise="low_rank", target_type="labels", random_state=0)
    assert np.mean(model.fit(X[:n_rows], y[:n_rows]).predict(X[300:]) == y[300:]) > 0.95
