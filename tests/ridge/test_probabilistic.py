import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, sparse, stats

from skcca import CanonicalRidge, ProbabilisticCanonicalRidge
from skcca.datasets import make_paired_views

from ..helpers import chance_is_expected, equation_2, largest_angle


def parameters(model):
    W = np.hstack([model.x_components_, model.y_components_]).T
    noise = linalg.block_diag(model.x_noise_covariance_, model.y_noise_covariance_)
    return np.concatenate([model.x_mean_, model.y_mean_]), W, noise


def test_posterior_means_span_the_canonical_ridge_subspaces(views):
    X, y = views
    model = ProbabilisticCanonicalRidge(2, k1=80, k2=300, prior_weight=1).fit(X, y)
    for own, other, ridges, W, noise in (
        (X, y, (80, 300), model.x_components_.T, model.x_noise_covariance_),
        (y, X, (300, 80), model.y_components_.T, model.y_noise_covariance_),
    ):
        posterior_map = np.linalg.solve(W @ W.T + noise, W)
        assert largest_angle(posterior_map, equation_2(own, other, *ridges)[1][:, :2]) < 1e-8


def test_an_optimiser_finds_no_better_posterior():
    X, y = make_paired_views(60, 3, 2, correlations=(0.8, 0.4), random_state=0)
    joined = np.hstack([X, y])
    scatter = 59 * np.cov(joined.T) + np.diag([5.0] * 3 + [20.0] * 2)

    def loss(covariance):
        return (
            60 * np.linalg.slogdet(covariance)[1]
            + np.trace(np.linalg.solve(covariance, scatter)) / 2
        )

    def unpack(theta):
        root = linalg.block_diag(theta[5:14].reshape(3, 3), theta[14:].reshape(2, 2))
        return np.outer(theta[:5], theta[:5]) + root @ root.T

    _, W, noise = parameters(ProbabilisticCanonicalRidge(1, k1=5, k2=20, prior_weight=1).fit(X, y))
    starts = np.random.default_rng(0).standard_normal((4, 18))
    best = min(optimize.minimize(lambda t: loss(unpack(t)), start).fun for start in starts)
    assert best - 1e-5 < loss(W @ W.T + noise) <= best + 1e-9


@pytest.mark.parametrize("shape", [(200, 6, 5), (15, 30, 5)])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@chance_is_expected
def test_likelihood_and_posteriors_match_the_gaussian_formulas(shape, scale, container):
    X, y = make_paired_views(shape[0] + 20, *shape[1:], random_state=0)
    X[:, 1], width = 3.0, shape[1]
    model = ProbabilisticCanonicalRidge(2, k1=4, k2=0.5, prior_weight=0.3, scale=scale)
    mean, W, noise = parameters(model.fit(container(X[20:]), y[20:]))
    X[:, 1], covariance = 3.2, W @ W.T + noise
    joined = np.hstack([X, y])
    expected = stats.multivariate_normal(mean, covariance).logpdf(joined)
    assert_allclose(model.score_samples(container(X), y), expected)
    assert model.score(X, y) == pytest.approx(expected.mean())
    marginal = stats.multivariate_normal(mean[:width], covariance[:width, :width])
    assert_allclose(model.score_samples(X), marginal.logpdf(X))
    for given, seen in (
        ((X, None), slice(width)),
        ((None, y), slice(width, None)),
        ((X, y), slice(None)),
    ):
        gain = np.linalg.solve(covariance[seen, seen], W[seen])
        z_mean, z_covariance = model.posterior(*given)
        assert_allclose(z_mean, (joined - mean)[:, seen] @ gain, atol=1e-9)
        assert_allclose(z_covariance, np.eye(2) - W[seen].T @ gain, atol=1e-9)
    model.set_params(readout="training")
    regression = np.linalg.solve(covariance[:width, :width], covariance[:width, width:])
    assert_allclose(model.predict(X), mean[width:] + (X - mean[:width]) @ regression, atol=1e-9)
    assert_allclose(model.inverse_transform(np.eye(2)), mean[:width] + W[:width].T)


def test_singular_model_has_its_density_on_its_support(views):
    X, y = views
    X = np.column_stack([X, 5 * X[:, 0], np.ones(400)])
    model = ProbabilisticCanonicalRidge(2, k1=0, k2=0).fit(X, y)
    mean, W, noise = parameters(model)
    reference = stats.multivariate_normal(mean, W @ W.T + noise, allow_singular=True)
    assert_allclose(model.score_samples(X, y), reference.logpdf(np.hstack([X, y])))
    assert np.all(model.score_samples(X + np.eye(8)[7], y) == -np.inf)


def test_full_model_is_the_regularised_sample_covariance(views):
    _, W, noise = parameters(ProbabilisticCanonicalRidge(k1=7, k2=7).fit(*views))
    assert_allclose(
        W @ W.T + noise, np.cov(np.hstack(views).T, ddof=0) + 7 / 400 * np.eye(11), atol=1e-12
    )


def test_samples_have_the_models_moments(views):
    model = ProbabilisticCanonicalRidge(2, k1=90, scale=True).fit(views[0] + 5, views[1])
    mean, W, noise = parameters(model)
    drawn = np.hstack(model.sample(200_000, random_state=0))
    std = np.sqrt(np.diag(W @ W.T + noise))
    assert_allclose((drawn.mean(axis=0) - mean) / std, 0, atol=0.01)
    assert_allclose((np.cov(drawn.T) - W @ W.T - noise) / np.outer(std, std), 0, atol=0.015)


def test_merges_with_canonical_ridge_and_takes_auto(views):
    X, y = views
    model = ProbabilisticCanonicalRidge(k1="auto").partial_fit(X[:99], y[:99])
    model.merge(CanonicalRidge().fit(X[99:], y[99:]))
    assert model.score(X, y) == pytest.approx(
        ProbabilisticCanonicalRidge(k1="auto").fit(X, y).score(X, y)
    )


def test_infinite_ridge_and_no_view_are_refused(views):
    with pytest.raises(ValueError, match="k1 must be a finite"):
        ProbabilisticCanonicalRidge(k1=np.inf).fit(*views)
    with pytest.raises(ValueError, match="X, y or both"):
        ProbabilisticCanonicalRidge().fit(*views).posterior()
