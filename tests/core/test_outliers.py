"""Which cells are outliers, and the robust scale of a column."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skcca._core.matrices import to_dense
from skcca._core.rows import Rows
from skcca._core.running_stats import RunningStats

CONTAINERS = pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])


def scale_of(X, size=200, container=np.asarray):
    stats = RunningStats.clipping([True])
    for start in range(0, len(X), size):
        block = container(X[start : start + size])
        stats = stats.after((Rows((block,), np.ones(block.shape[0])),))[0]
    return stats.scales[0], stats.columns[0]


def table(rng, n_rows=1000):
    """Return normal, shifted, uniform, binary, rare binary, rare normal and constant columns."""
    normal, uniform = rng.standard_normal((3, n_rows)), rng.random((4, n_rows))
    rare = uniform[2] < 0.05, (uniform[3] < 0.05) * normal[2]
    return np.c_[normal[0], 1e4 + normal[1], uniform[0], uniform[1] < 0.4, *rare, np.ones(n_rows)]


@CONTAINERS
@given(
    seed=st.integers(0, 10**6),
    row=st.integers(0, 999),
    column=st.integers(0, 5),
    value=st.sampled_from([-9999.0, 1e9, 1e100]),
)
def test_a_sentinel_anywhere_clips_its_column_alone(container, seed, row, column, value):
    clean = table(np.random.default_rng(seed))
    X = clean.copy()
    X[row, column] = value
    scale, columns = scale_of(X, 500, container)
    assert_array_equal(scale.bounds.columns, [column])
    assert_allclose(columns.variance, clean.var(axis=0), rtol=0.9, atol=1e-20)
    changed = to_dense(scale.bounds.clip(container(X))) != X
    assert_array_equal(np.argwhere(changed), [[row, column]])


def test_two_outliers_of_two_sizes_are_both_clipped():
    X = np.random.default_rng(0).standard_normal((400, 1))
    X[3], X[7] = -999, 1e12
    assert abs(scale_of(X, 400)[0].bounds.clip(X)).max() < 10


@pytest.mark.parametrize("size", [100, 2000])
@pytest.mark.parametrize("period", [20, 500])
def test_values_that_recur_are_data_but_a_wild_cell_among_them_is_not(period, size):
    X = np.random.default_rng(0).standard_normal((2000, 1))
    X[150::period] += np.random.default_rng(1).uniform(200, 500, X[150::period].shape)
    assert not len(scale_of(X, size)[0].bounds.columns)
    X[-1] = 1e9
    assert_array_equal(scale_of(X, size)[0].bounds.clip(X)[:-1], X[:-1])
    assert scale_of(X, size)[0].bounds.clip(X).max() < 1100


@CONTAINERS
@pytest.mark.parametrize("size", [3, 100, 2000])
def test_tails_rare_columns_and_a_change_of_regime_are_not_outliers(size, container):
    rng = np.random.default_rng(0)
    shift = rng.standard_normal(2000) + 1000 * (np.arange(2000) >= 1099)
    lit = (rng.random((2000, 10)) < 0.004) * rng.integers(1, 256, (2000, 10))
    tails = rng.standard_t(4, (2000, 5)), rng.lognormal(size=(2000, 5))
    X = np.c_[table(rng, 2000), shift, lit, *tails]
    assert not len(scale_of(X, size, container)[0].bounds.columns)


@CONTAINERS
def test_the_unit_is_the_variance_over_the_mean_deviation(container):
    X = table(np.random.default_rng(0))[:, :-1]
    scale, columns = scale_of(X, 1000, container)
    units = X.var(axis=0) / abs(X - X.mean(axis=0)).mean(axis=0)
    found = scale.squared_units(columns.variance)
    assert_allclose(found, units**2 * (X / units).var(axis=0).mean())
    assert found[3] == pytest.approx(found[4])  # an indicator's unit ignores how rare it is
