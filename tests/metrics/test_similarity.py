import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.stats import ortho_group

from skcca.metrics import linear_cka, pwcca, svcca

MEASURES = pytest.mark.parametrize("measure", [svcca, pwcca, linear_cka])


def layers(seed=0, n_rows=300, widths=(7, 5)):
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(n_rows, 3))
    return [
        (shared @ rng.normal(size=(3, width)) + rng.normal(size=(n_rows, width)))
        * np.geomspace(1, 30, width)
        for width in widths
    ]


def centred(A):
    return A - A.mean(axis=0)


def principal(A, share):
    left, singular, _ = np.linalg.svd(centred(A), full_matrices=False)
    return left[:, : 1 + np.sum(np.cumsum(singular**2) < share * np.sum(singular**2))]


@given(st.integers(0, 999), st.sampled_from([(7, 5), (4, 9), (1, 3)]), st.floats(0.3, 0.999))
def test_each_is_its_paper_s_formula(seed, widths, share):
    A, B = layers(seed, widths=widths)
    kept = principal(A, share).T @ principal(B, share)
    assert svcca(A, B, variance=share) == pytest.approx(np.linalg.svd(kept)[1].mean())
    a, b = (np.linalg.qr(centred(own))[0] for own in (A, B))
    left, correlations, _ = np.linalg.svd(a.T @ b, full_matrices=False)
    weights = abs((a @ left).T @ centred(A)).sum(axis=1)
    assert pwcca(A, B) == pytest.approx(np.average(correlations, weights=weights))
    K, L = (centred(own) @ centred(own).T for own in (A, B))
    assert linear_cka(A, B) == pytest.approx(np.vdot(K, L) / np.linalg.norm(K) / np.linalg.norm(L))


@MEASURES
def test_rotations_units_dead_units_and_containers_change_nothing(measure):
    A, B = layers()
    turned = (B @ ortho_group.rvs(5, random_state=0) + 1e6) * 1e40
    dead = sparse.csr_array(np.c_[A, np.zeros((300, 50))] * 1e-40)
    assert measure(dead, turned) == pytest.approx(measure(A, B))
    assert measure(A, A) == pytest.approx(1) and measure(A, A) <= 1


@MEASURES
@pytest.mark.parametrize("width", [30, 400])
def test_too_few_rows_warn(measure, width):
    A, B = np.random.default_rng(0).normal(size=(2, 60, width))
    with pytest.warns(UserWarning, match="too few rows"):
        assert measure(A, B) > 0.25


@MEASURES
def test_wide_layers_of_low_rank_need_few_rows(measure):
    rng = np.random.default_rng(0)
    A, B = rng.normal(size=(60, 3)) @ np.linalg.qr(rng.normal(size=(2, 400, 3)))[0].swapaxes(1, 2)
    assert measure(A, B) == pytest.approx(1)


@MEASURES
def test_bad_layers_are_explained(measure):
    A, B = layers()
    for a, b, message in [
        (A, B[1:], "A and B need the same rows"),
        (A, 0 * B, "B is the same in every row"),
        (A * np.nan, B, "A contains NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            measure(a, b)
