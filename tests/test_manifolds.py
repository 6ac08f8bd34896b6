import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from skcca.manifolds import GeneralisedStiefel, Grassmann, SpecialOrthogonal, Stiefel

MANIFOLDS = [Stiefel(7, 3), Grassmann(7, 3), SpecialOrthogonal(4), Stiefel(3, 1)]


def point_and_tangent(manifold, seed=0):
    point = manifold.random_point(seed)
    noise = np.random.default_rng(seed + 1).standard_normal(point.shape)
    return point, manifold.project(point, noise), noise


@pytest.mark.parametrize("manifold", MANIFOLDS, ids=str)
class TestGeometry:
    def test_projection_is_orthogonal_and_idempotent(self, manifold):
        point, tangent, noise = point_and_tangent(manifold)
        assert_allclose(manifold.project(point, tangent), tangent, atol=1e-14)
        assert abs(manifold.inner_product(point, tangent, noise - tangent)) < 1e-13
        assert_allclose(point.T @ tangent, -tangent.T @ point, atol=1e-14)
        assert manifold.norm(point, tangent) == pytest.approx(np.linalg.norm(tangent))

    def test_retraction_stays_on_the_manifold_with_the_right_velocity(self, manifold):
        point, tangent, _ = point_and_tangent(manifold)
        moved = manifold.retract(point, 3 * tangent)
        assert_allclose(moved.T @ moved, np.eye(manifold.p), atol=1e-13)
        ahead, behind = (manifold.retract(point, h * tangent) for h in (1e-6, -1e-6))
        assert_allclose((ahead - behind) / 2e-6, tangent, atol=1e-8)

    def test_inverse_retraction_inverts_small_steps(self, manifold):
        point, tangent, _ = point_and_tangent(manifold)
        back = manifold.inverse_retract(point, manifold.retract(point, 1e-4 * tangent))
        assert_allclose(back / 1e-4, tangent, atol=1e-6)

    def test_wrong_shape_is_refused(self, manifold):
        with pytest.raises(ValueError, match="shape"):
            manifold.retract(manifold.random_point(0), np.zeros((9, 9)))


def test_stiefel_maps_are_those_of_table_1():
    manifold = Stiefel(6, 2)
    (x, tangent, _), y = point_and_tangent(manifold), manifold.random_point(5)
    assert_allclose(manifold.retract(x, tangent), linalg.polar(x + tangent)[0])
    assert_allclose(manifold.lift(x, y), (y - x) - x @ (y - x).T @ x)


def test_grassmann_inverse_is_exact_and_ignores_the_basis():
    manifold = Grassmann(6, 2)
    point, tangent, _ = point_and_tangent(manifold)
    other = manifold.retract(point, tangent) @ np.array([[2.0, 1.0], [0.0, -3.0]])
    assert_allclose(manifold.inverse_retract(point, other), tangent, atol=1e-12)
    with pytest.raises(ValueError, match="orthogonal"):
        manifold.inverse_retract(np.eye(6)[:, :2], np.eye(6)[:, 2:4])


@pytest.mark.parametrize("seed", range(5))
def test_rotation_maps_are_expm_and_logm(seed):
    manifold = SpecialOrthogonal(5)
    (x, tangent, _), y = point_and_tangent(manifold, seed), manifold.random_point(seed + 9)
    assert np.linalg.det(x) == pytest.approx(1)
    assert_allclose(manifold.retract(x, tangent), x @ linalg.expm(x.T @ tangent), atol=1e-12)
    assert_allclose(manifold.retract(x, manifold.inverse_retract(x, y)), y, atol=1e-12)


def test_half_turn_has_a_real_logarithm_and_a_reflection_has_none():
    manifold, half_turn = SpecialOrthogonal(3), np.diag([-1.0, 1.0, -1.0])
    tangent = manifold.inverse_retract(np.eye(3), half_turn)
    assert_allclose(linalg.expm(tangent), half_turn, atol=1e-14)
    with pytest.raises(ValueError, match="determinant"):
        manifold.inverse_retract(np.eye(3), -half_turn)


@pytest.mark.parametrize("sizes", [(2, 3), (3, 0), (3, True), (3.0, 1)])
def test_impossible_sizes_are_refused(sizes):
    with pytest.raises(ValueError, match="1 <= p <= n"):
        Stiefel(*sizes)


def test_generalised_stiefel_projects_in_its_metric_and_retracts_to_first_order():
    rng = np.random.default_rng(0)
    B, start, vector = np.cov(rng.standard_normal((6, 20))), *rng.standard_normal((2, 6, 2))
    point = start @ GeneralisedStiefel.retraction(start.T @ B @ start)
    assert_allclose(point.T @ B @ point, np.eye(2), atol=1e-12)
    tangent = GeneralisedStiefel.project(point, B @ point, vector)
    assert_allclose(point.T @ B @ tangent, 0, atol=1e-12)
    assert np.linalg.matrix_rank(np.hstack([point, vector - tangent])) == 2
    moved = point + 1e-4 * tangent
    rotation = GeneralisedStiefel.retraction(moved.T @ B @ moved)
    assert_allclose(rotation.T @ rotation, np.eye(2), atol=1e-6)
