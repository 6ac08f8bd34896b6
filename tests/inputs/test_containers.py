"""Arrays, tables and sparse matrices, and what is wrong with them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skcca import CanonicalRidge, SparseCovarianceCoder

from ..estimators import ALL, CODERS, EXACT, LINEAR, STREAMING, SUMMARISED, each, make
from ..helpers import allocating_less_than, state_of, stream


def read_only_memmap(view, folder):
    path = folder / f"{view.shape[1]}.npy"
    np.save(path, view)
    return np.load(path, mmap_mode="r")


CONTAINERS = {
    "memmap": read_only_memmap,
    "fortran": lambda view, _: np.asfortranarray(view),
    "strided": lambda view, _: np.repeat(np.repeat(view, 2, axis=0), 2, axis=1)[::2, ::2],
    "big-endian": lambda view, _: view.astype(">f8"),
    "list": lambda view, _: view.tolist(),
    "objects": lambda view, _: view.astype(object),
    "nullable": lambda view, _: pd.DataFrame(view).astype("Float64"),
    "polars": lambda view, _: pl.DataFrame(view),
}


def table(view, prefix):
    return pd.DataFrame(view).add_prefix(prefix)


@each(ALL)
def test_containers_equal_a_plain_array_and_are_not_modified(name, views, tmp_path):
    expected = make(name).fit(*views).transform(views[0])
    for contain in (lambda view, _: view.copy(), *CONTAINERS.values()):
        X, y = (contain(view, tmp_path) for view in views)
        assert_allclose(make(name).fit(X, y).transform(X), expected, atol=1e-9)
        assert_array_equal(np.asarray(X, dtype=float), views[0])
        assert_array_equal(np.asarray(y, dtype=float), views[1])


@each(STREAMING)
def test_a_reused_buffer_does_not_reach_back_into_the_model(name, views):
    model, buffers = make(name), [np.empty((40, view.shape[1])) for view in views]
    for start in range(0, 400, 40):
        for buffer, view in zip(buffers, views, strict=True):
            buffer[:] = view[start : start + 40]
        model.partial_fit(*buffers)
    assert_array_equal(
        model.transform(views[0]), stream(make(name), *views, 40).transform(views[0])
    )


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@each(ALL)
def test_sparse_equals_dense(name, kind, views):
    X, y = (np.where(abs(view) > 0.7, view, 0) for view in views)
    expected = make(name).fit(X, y)
    for a, b in ((kind(X), y), (X, kind(y)), (kind(X), kind(y))):
        model = make(name).fit(a, b)
        assert_allclose(model.transform(a), expected.transform(X), atol=1e-6)
        assert model.score(a, b) == pytest.approx(expected.score(X, y), abs=1e-6)


@each([*LINEAR, "multiview", "online"])
def test_sparse_input_is_never_made_dense(name):
    rng = np.random.default_rng(0)
    shape = (40_000, 500) if name in SUMMARISED else (2500, 20_000)
    X = sparse.random_array(shape, density=5 / shape[1], rng=rng, format="csr")
    y = X[:, :400] @ rng.standard_normal((400, 3)) + rng.standard_normal((shape[0], 3))
    params = {} if name in SUMMARISED else {"tol": 10.0}
    with allocating_less_than(np.prod(shape) * 8 / 2e6):
        assert make(name, k=1.0, **params).fit(X, y).transform(X).shape == (shape[0], 2)


@each(EXACT)
def test_state_that_cannot_fit_is_refused_before_allocating(name):
    X, params = sparse.eye_array(2_000_000, format="csr"), {}
    if name != "probabilistic":  # the iterative solver fits these in a few GB
        params = {"solver": "dense"}
    with (
        allocating_less_than(200),
        pytest.raises(ValueError, match=r"GB of memory.*StochasticRiemannianCCA"),
    ):
        make(name, **params).fit(X, X)


def test_full_noise_that_cannot_fit_is_refused():
    X = sparse.eye_array(50, 2_000_000, format="csr")
    with pytest.raises(ValueError, match=r'GB of memory.*noise="diagonal"'):
        SparseCovarianceCoder(2, noise="full").fit(X, np.arange(50) % 2)


@each(ALL)
def test_changed_columns_are_refused_in_both_views(name, views):
    X, y = table(views[0], "x"), table(views[1], "y")
    model = make(name).fit(X, y)
    assert list(model.feature_names_in_) == list(X) and list(model.y_feature_names_in_) == list(y)
    before = state_of(model)
    for change in (lambda t: t.iloc[:, ::-1], lambda t: t.add_suffix("?"), lambda t: t.iloc[:, 1:]):
        for method in ["score", "partial_fit"][: 1 + (name in STREAMING)]:
            with pytest.raises(ValueError, match="Give X the fitted columns"):
                getattr(model, method)(change(X), y)
            with pytest.raises(ValueError, match="Give y the fitted columns"):
                getattr(model, method)(X, change(y))
    for narrow in (views[1][:, :2], views[1][:, 0]):
        with pytest.raises(ValueError, match=r"y has \d features"):
            model.score(X, narrow)
    assert state_of(model) == before


@each(ALL)
def test_unrelated_indexes_warn(name, views):
    X, y = table(views[0], "x"), table(views[1], "y")
    with pytest.warns(UserWarning, match="paired by position"):
        model = make(name).fit(X, y.set_index(y.index + 1000))
    assert_array_equal(model.transform(X), make(name).fit(X, y).transform(X))


@each(ALL)
def test_the_same_index_in_another_order_is_refused(name, views):
    X, y = table(views[0], "x"), table(views[1], "y")
    model, shuffled = make(name).fit(X, y), y.sample(frac=1, random_state=0)
    for method in ["fit", "score", "partial_fit"][: 2 + (name in STREAMING)]:
        with pytest.raises(ValueError, match=r"same index.*y\.loc\[X\.index\]"):
            getattr(model, method)(X, shuffled)
        with pytest.raises(ValueError, match="sample_weight have the same index"):
            getattr(model, method)(X, y, sample_weight=shuffled["y0"].abs())


def spoil(view, value, dtype):
    spoiled = table(view, "c").astype({"c2": dtype})
    spoiled.loc[len(view) - 1, "c2"] = value
    return spoiled


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda view: spoil(view, np.nan, float), "NaN in column 'c2'"),
        (lambda view: spoil(view, pd.NA, "Float64"), "NaN in column 'c2'"),
        (lambda view: spoil(view, -np.inf, float), "infinity in column 'c2'"),
        (lambda view: spoil(view, "n/a", object), "column 'c2'"),
        (lambda view: spoil(view, 1j, complex), "real"),
        (lambda view: table(view[:0], "c"), "0 sample"),
        (lambda view: table(view[1:], "c"), "inconsistent numbers of samples"),
    ],
    ids=["nan", "NA", "inf", "text", "complex", "no rows", "row counts"],
)
@each(ALL)
def test_bad_values_are_named_and_change_nothing(name, change, message, views):
    X, y = table(views[0], "c"), table(views[1], "c")
    model = make(name).fit(X, y)
    before = state_of(model)
    for method in ["fit", "score", "partial_fit"][: 2 + (name in STREAMING)]:
        for view, pair in (("X", (change(views[0]), y)), ("y", (X, change(views[1])))):
            with pytest.raises((TypeError, ValueError), match=message) as error:
                getattr(model, method)(*pair)
            assert f"{view} " in str(error.value)
    assert state_of(model) == before


@each(["ridge", *CODERS[:1]])
def test_bad_values_are_refused_in_transform_and_in_sparse_input(name, views):
    X, y = views[0].copy(), views[1]
    model = make(name).fit(X, y)
    X[3, 4] = np.nan
    for bad in (X, sparse.csr_array(X)):
        with pytest.raises(ValueError, match="X contains NaN in column 4"):
            model.transform(bad)


def test_duplicate_sparse_entries_are_summed_beside_a_large_mean(views):
    model = CanonicalRidge(2).fit(views[0] + [1e8, 0, 0, 0, 0, 0], views[1])
    query = sparse.csr_array(([1e8, 2.0, 3.0, 1e8], [0, 2, 2, 0], [0, 3, 4]), shape=(2, 6))
    assert_allclose(model.transform(query), model.transform(query.toarray()), atol=1e-6)
