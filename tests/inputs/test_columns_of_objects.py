"""Table columns that hold decimals, vectors or several precisions."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from skcca import CanonicalRidge

each_library = pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])


@each_library
def test_decimals_are_numbers(library, views):
    X, prices = views[0], views[1][:, 0].round(2)
    model = CanonicalRidge().fit(X, library.Series([Decimal(f"{p:.2f}") for p in prices]))
    assert_allclose(model.predict(X), CanonicalRidge().fit(X, prices).predict(X))


@each_library
def test_a_column_of_vectors_is_a_view(library, views):
    X, y = (library.Series(view.tolist()) for view in views)
    expected = CanonicalRidge(2).fit(*views).transform(*views)
    assert_allclose(CanonicalRidge(2).fit(X, y).transform(X, y), expected)


@pytest.mark.parametrize("odd", [None, [1.0]])
def test_vectors_must_be_alike(odd):
    with pytest.raises(ValueError, match="different lengths"):
        CanonicalRidge().fit(pd.Series([[1.0, 2.0], odd, [0.0, 3.0]]), [0.1, 0.2, 0.4])


@each_library
def test_an_integer_column_does_not_make_float32_ones_look_precise(library):
    rng = np.random.default_rng(0)
    shares = (100 + rng.dirichlet(np.ones(4), 50)).astype(np.float32)
    X = library.DataFrame(dict(zip("abcd", shares.T, strict=True)) | {"n": np.arange(50)})
    assert CanonicalRidge(k1=0, k2=0).fit(X, rng.normal(size=(50, 7))).n_components_ == 4
