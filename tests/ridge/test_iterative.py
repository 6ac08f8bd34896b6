"""The iterative solver, mostly with a core far narrower than the views, as on wide data."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.covariance import oas
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer

from skcca import CanonicalRidge, CanonicalRidgeCV
from skcca._ridge import lobpcg, solve
from skcca.metrics import retrieval_recall

from ..helpers import allocating_less_than, equation_2, stream, word_pairs


@pytest.fixture(scope="class")
def as_if_wide():
    """Make small problems take the paths of large ones: a partial core, and single precision."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(solve, "_LARGEST_CORE", 15)
        patch.setattr(lobpcg, "_SINGLE_COST", 0)
        yield


def iterative(n_components=3, **params):
    return CanonicalRidge(n_components, solver="iterative", **{"k1": 1.0, "k2": 1.0} | params)


def with_correlations(rho, n_rows, rng):
    """Return white views whose j-th columns correlate by exactly ``rho[j]``, and no others."""
    noise = rng.normal(size=(n_rows, 2 * len(rho)))
    x, rest = np.hsplit(np.linalg.qr(noise - noise.mean(axis=0))[0] * n_rows**0.5, 2)
    return x, x * rho + rest * np.sqrt(1 - rho**2)


def problem(kind, n_rows, widths, rng):
    if kind == "words":
        return [
            view[:, :width]
            for view, width in zip(word_pairs(n_rows, 80, rng=rng), widths, strict=True)
        ]
    if kind == "clustered":
        rho = np.append(0.8 + rng.choice([0, 1e-6, 1e-3]) * rng.random(12), 0.7 * rng.random(18))
        return [
            view @ rng.normal(size=(30, 90)) / 10 for view in with_correlations(rho, n_rows, rng)
        ]
    shared, rank = rng.normal(size=(n_rows, 6)), 6 if kind == "low rank" else 200
    factors = [
        np.hstack([shared + rng.normal(size=shared.shape), rng.normal(size=(n_rows, 194))])
        for _ in "xy"
    ]
    return [
        f[:, :rank] @ rng.normal(size=(rank, w)) / 10 + 5
        for f, w in zip(factors, widths, strict=True)
    ]


RIDGES = st.sampled_from([0.0, 1.0, 300.0, 1e9, np.inf, "auto"])


@pytest.mark.usefixtures("as_if_wide")
class TestAsIfWide:
    @pytest.mark.slow
    @settings(max_examples=100)
    @given(
        seed=st.integers(0, 1000),
        kind=st.sampled_from(["dense", "words", "clustered", "low rank"]),
        n_rows=st.sampled_from([200, 700]),
        widths=st.tuples(*[st.sampled_from([8, 30, 70])] * 2),
        n_components=st.sampled_from([1, 4, 8]),
        ridges=st.tuples(RIDGES, RIDGES),
        scale=st.booleans(),
        tol=st.sampled_from([1e-2, 1e-6]),
    )
    def test_both_solvers_agree_within_tol(
        self, seed, kind, n_rows, widths, n_components, ridges, scale, tol
    ):
        X, y = problem(kind, n_rows, widths, np.random.default_rng(seed))
        params = {"k1": ridges[0], "k2": ridges[1], "scale": scale}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "n_components=.* is above the rank|The high training")
            exact = CanonicalRidge(n_components, solver="dense", **params).fit(X, y)
            model = iterative(n_components, tol=tol, max_iter=5000, **params).fit(X, y)
        assert model.solver_ == "iterative" and (model.residual_ <= tol).all()
        assert (exact.residual_ < 1e-8).all()
        assert_allclose([model.k1_, model.k2_], [exact.k1_, exact.k2_], rtol=1e-8)
        assert_allclose(model.singular_values_, exact.singular_values_, rtol=tol)
        if kind != "clustered":  # within a cluster, the pairs are not unique
            assert_allclose(model.canonical_correlations_, exact.canonical_correlations_, atol=tol)

    def test_the_residual_is_that_of_the_eigenproblem(self):
        X, y = word_pairs(900, 120)
        with pytest.warns(ConvergenceWarning, match="in 4 iterations.*max_iter"):
            model = iterative(1, max_iter=4).fit(X, y)
        S, value = np.cov(X.toarray(), y.toarray(), rowvar=False) * 899, model.singular_values_[0]
        B = S * np.kron(np.eye(2), np.ones((120, 120))) + np.eye(240)
        halves = np.kron(np.eye(2), np.ones((120, 1))) * np.vstack(
            [model.x_weights_, model.y_weights_]
        )
        w = (halves / np.sqrt(np.diag(halves.T @ B @ halves))).sum(axis=1)
        residual = (S - B + np.eye(240)) @ w - value * B @ w
        expected = np.sqrt(residual @ np.linalg.solve(B, residual) / 2) / min(value, 1 - value)
        assert model.n_iter_ == 4 and expected <= model.residual_[0] <= 1.1 * expected

    def test_a_tight_tolerance_is_reached_from_single_precision(self):
        X, y = word_pairs(900, 120)
        model, (values, directions) = (
            iterative(tol=1e-9).fit(X, y),
            equation_2(X.toarray(), y.toarray(), 1, 1),
        )
        assert_allclose(model.singular_values_, values[:3], rtol=1e-12)
        unit = model.x_weights_ / np.linalg.norm(model.x_weights_, axis=0)
        assert_allclose(abs(unit), abs(directions[:, :3]), atol=1e-7)

    def test_a_component_that_nothing_ties_to_the_core_is_found(self):
        rho = np.linspace(0.6, 0.1, 100)
        rho[-1] = 0.7
        views = with_correlations(rho, 400, np.random.default_rng(0))
        model = iterative(2, k1=0, k2=0).fit(*(view * np.linspace(2, 1, 100) for view in views))
        assert_allclose(model.canonical_correlations_, [0.7, 0.6], atol=1e-5)

    def test_a_signal_in_a_very_quiet_direction_is_found_or_warned_of(self):
        rng, lengths = np.random.default_rng(0), np.append(np.ones(59), 1e-5)
        x, y = rng.normal(size=(2, 3000, 60))
        y[:, -1] += 3 * x[:, -1]
        X, y = (view * lengths @ np.linalg.qr(rng.normal(size=(60, 60)))[0] for view in (x, y))
        with warnings.catch_warnings(record=True, action="always") as caught:
            found = iterative(1, k1=0, k2=0).fit(X, y).canonical_correlations_[0]
        assert found > 0.9 or [w.category for w in caught] == [ConvergenceWarning]

    @pytest.mark.filterwarnings("ignore:The high training correlations")
    @pytest.mark.parametrize("k1", [0, 1e-6])
    def test_new_rows_score_alike_where_many_weights_fit_the_training_rows(self, k1):
        rng = np.random.default_rng(0)
        X, y = (
            rng.normal(size=(60, 300)) * rng.uniform(0.5, 2, 300),
            rng.normal(size=(60, 4)) * [4, 3, 2, 1],
        )
        exact = CanonicalRidge(2, k1=k1, k2=100).fit(X[:40], y[:40])
        model = iterative(2, k1=k1, k2=100, tol=1e-5).fit(X[:40], y[:40])
        assert_allclose(model.transform(X[40:]), exact.transform(X[40:]), atol=1e-3)

    @pytest.mark.parametrize("second", ["sparse", "dense", "labels"])
    @pytest.mark.parametrize(
        "params",
        [{}, {"half_life": 500, "k1": "auto"}, {"scale": True, "k1": "auto", "k2": 900}],
        ids=str,
    )
    def test_streams_and_merges_equal_fit(self, second, params):
        X, y = word_pairs(1200, 150)
        y = {"sparse": y, "dense": y[:, :20].toarray() + 0.5, "labels": y[:, :5].argmax(axis=1)}[
            second
        ]
        weights = np.random.default_rng(0).uniform(0.5, 2, 1200)
        whole = iterative(tol=1e-6, **params).fit(X, y, weights)
        first, last = (
            stream(iterative(tol=1e-6, **params), X[rows], y[rows], 170, weights[rows])
            for rows in (slice(700), slice(700, None))
        )
        exact = iterative(**params).set_params(solver="dense").fit(X.toarray(), y, weights)
        for model in (first.merge(last), exact):
            assert_allclose(model.transform(X, y), whole.transform(X, y), atol=1e-3)

    def test_the_search_equals_the_dense_one_and_starts_warm(self, capsys):
        X, y = word_pairs(900, 100)
        grid = {"k1s": [1.0, 1.1, np.inf], "k2s": [0.9, 1.0], "cv": 2}
        model = CanonicalRidgeCV(3, solver="iterative", tol=1e-5, verbose=1, **grid).fit(X, y)
        exact = CanonicalRidgeCV(3, solver="dense", **grid).fit(X, y)
        assert model.solver_ == "iterative" and model.best_params_ == exact.best_params_
        for key in ("split0_test_score", "mean_test_score"):
            assert_allclose(model.cv_results_[key], exact.cv_results_[key], atol=1e-4)
        line = next(line for line in capsys.readouterr().out.splitlines() if "k1=1, k2=1:" in line)
        assert int(line.split()[-2]) < 0.8 * iterative(tol=1e-5).fit(X[450:], y[450:]).n_iter_

    def test_the_search_counts_the_candidates_that_did_not_converge(self):
        with pytest.warns(ConvergenceWarning) as caught:
            CanonicalRidgeCV(2, solver="iterative", tol=1e-9, max_iter=1, cv=2).fit(
                *word_pairs(400, 60)
            )
        assert "for 16 of the 16 candidates" in str(caught[0].message)

    def test_auto_falls_back_on_the_closed_form(self, monkeypatch, capsys):
        monkeypatch.setattr(solve, "_CHEAP", 0)
        monkeypatch.setattr(solve, "_SMALLEST_CORE", 0)
        monkeypatch.setattr(solve, "_SPARSE_STEPS", 0)
        monkeypatch.setattr(solve, "_DENSE_STEPS", 0)
        X, y = word_pairs(900, 120)
        model = CanonicalRidge(2, k1=1, k2=1, verbose=1).fit(X, y)
        assert "iteration 1:" in capsys.readouterr().out and model.solver_ == "dense"
        assert_array_equal(
            model.x_weights_, clone(model).set_params(solver="dense").fit(X, y).x_weights_
        )


@pytest.mark.slow
def test_auto_iterates_only_on_wide_data_and_repeats_its_result(capsys):
    X, y = word_pairs(6000, 5000)
    first, second = (CanonicalRidge(3, verbose=verbose).fit(X, y) for verbose in (0, 1))
    assert first.solver_ == "iterative"
    assert_array_equal(first.x_weights_, second.x_weights_)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == first.n_iter_ + 1 and f"{first.singular_values_.sum():.6f}" in lines[-1]
    assert CanonicalRidge(3).fit(X[:, :300], y[:, :300]).solver_ == "dense"


def test_labels_need_no_n_components_however_wide_x_is():
    X, y = word_pairs(6000, 5000)
    labels = y[:, :4].argmax(axis=1)
    model = CanonicalRidge(target_type="labels").fit(X, labels)
    assert (model.solver_, model.n_components_) == ("iterative", 3)
    assert (model.predict(X) == labels).mean() > 0.7


def test_a_smooth_dense_view_beside_text_converges_in_a_few_steps():
    X, rng = word_pairs(2000, 300)[0], np.random.default_rng(0)
    y = np.cumsum(X @ rng.normal(size=(300, 700)) + 3 * rng.normal(size=(2000, 700)), axis=1)
    assert iterative(tol=1e-3, max_iter=15).fit(X, y).residual_.max() <= 1e-3


def test_iterating_needs_n_components():
    with pytest.raises(ValueError, match="Set n_components"):
        CanonicalRidge(solver="iterative").fit(*word_pairs(100, 10))


@pytest.mark.parametrize("solver", ["dense", "iterative"])
def test_unused_columns_get_weight_zero_and_no_block_of_their_own(solver):
    X, y = word_pairs(500, 40)
    places = np.sort(np.random.default_rng(0).choice(2**18, 40, replace=False))
    wide = [sparse.csr_array((v.data, places[v.indices], v.indptr), (500, 2**18)) for v in (X, y)]
    narrow = CanonicalRidge(20, solver=solver).fit(X, y)
    with allocating_less_than(40):  # one view's weights take 42 MB
        model = CanonicalRidge(20, solver=solver).fit(*wide)
        assert_allclose(model.transform(*wide), narrow.transform(X, y), atol=1e-6)
    for name in ("x_weights_", "y_loadings_", "y_mean_", "intercept_"):
        found = getattr(model, name)
        assert_allclose(found[places], getattr(narrow, name), atol=1e-6)
        assert not np.delete(found, places, axis=0).any()
    scores = narrow.transform(X[:3])
    assert_allclose(model.predict(wide[0][:3])[:, places], narrow.predict(X[:3]), atol=1e-6)
    assert_allclose(
        model.inverse_transform(scores)[:, places], narrow.inverse_transform(scores), atol=1e-6
    )
    assert "fit" in dir(model) and not hasattr(model, "coef_")  # which would take 550 GB


def test_oas_ridges_are_scikit_learns_shrinkage():
    X, y = word_pairs(300, 60)
    model = iterative(k1="oas", k2="oas").fit(X, y)
    for view, k in ((X.toarray(), model.k1_), (y.toarray(), model.k2_)):
        shrinkage = oas(view)[1]
        assert k == pytest.approx(shrinkage / (1 - shrinkage) * 300 * view.var(axis=0).mean())


@pytest.mark.slow
def test_sentence_pairs_reach_the_optimum(data_file):
    table = pd.read_csv(data_file("multi30k.csv.gz"), keep_default_na=False)
    train, test = (table[table.part == part] for part in ("train", "test"))
    english, german = TfidfVectorizer(), TfidfVectorizer()
    X, y = english.fit_transform(train.en), german.fit_transform(train.de)
    fixed, default = CanonicalRidge(64, k1=1, k2=1).fit(X, y), CanonicalRidge(64).fit(X, y)
    assert fixed.singular_values_.sum() == pytest.approx(60.447, abs=5e-4)
    scores = default.transform(english.transform(test.en), german.transform(test.de))
    assert retrieval_recall(*scores, 1) >= 0.91


def test_perfect_correlations_end_the_iteration_at_full_rank():
    X, y = np.random.default_rng(0).standard_normal((2, 60, 20_000))
    with pytest.warns(UserWarning, match="cannot be told from noise"):
        model = CanonicalRidge(2, k1=0, k2=0, solver="iterative").fit(X, y)
    assert_allclose(model.canonical_correlations_, 1)
