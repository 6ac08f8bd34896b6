"""Every way of giving y, and of giving it differently later."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ..estimators import ALL, CODERS, STREAMING, each, make
from ..helpers import state_of, stream

FORMS = {
    "strings": lambda codes: np.array(["a", "b", "c"])[codes],
    "objects": lambda codes: np.array(["a", "b", "c"], dtype=object)[codes],
    "list": lambda codes: ["abc"[code] for code in codes],
    "floats": lambda codes: codes.astype(float),
    "categorical": lambda codes: pd.Categorical(codes + 0.5),
    "categorical column": lambda codes: pd.DataFrame({"a": pd.Categorical(codes + 0.5)}),
    "nullable": lambda codes: pd.Series(codes, dtype="Int64"),
    "column": lambda codes: codes[:, None],
    "polars": lambda codes: pl.Series(["abc"[code] for code in codes]),
}


@pytest.fixture
def labelled(views):
    return views[0], views[1][:, :3].argmax(axis=1)


@each(ALL)
def test_every_form_of_labels_gives_the_model_of_the_one_hot_matrix(name, labelled):
    X, codes = labelled
    expected = make(name).fit(X, np.eye(3)[codes]).transform(X)
    for form in (np.asarray, *FORMS.values()):
        model = make(name).fit(X, form(codes))
        assert_allclose(model.transform(X), expected, atol=1e-9)
        assert len(model.classes_) == 3
    model = make(name, target_type="labels").fit(X, FORMS["strings"](codes))
    assert_allclose(model.transform(X), expected, atol=1e-9)
    assert set(model.predict(X)) <= set(model.classes_)


@each(ALL)
def test_booleans_are_two_classes(name, labelled):
    X, codes = labelled
    model = make(name, 1, target_type="labels").fit(X, codes == 0)
    assert model.predict(X).dtype == bool
    expected = make(name, 1).fit(X, np.eye(2)[(codes == 0) * 1]).transform(X)
    assert_allclose(model.transform(X), expected, atol=1e-9)


@each(ALL)
def test_many_whole_numbers_are_continuous(name, views):
    X, y = views[0], np.round(views[1][:, 0] * 100).astype(int)
    model = make(name, 1).fit(X, y)
    assert not hasattr(model, "classes_")
    quiet = make(name, 1, target_type="continuous").fit(X, y)
    assert_array_equal(model.predict(X), quiet.predict(X))
    assert model.predict(X).shape == y.shape


@each(STREAMING)
def test_a_late_label_must_be_named_in_classes(name, labelled):
    X, codes = (part[np.argsort(labelled[1] == 2, kind="stable")] for part in labelled)
    assert_array_equal(stream(make(name), X, codes, classes=[0, 1, 2]).classes_, [0, 1, 2])
    model = make(name, 1).partial_fit(X[:100], codes[:100])
    before = state_of(model)
    with pytest.raises(ValueError, match="classes"):
        model.partial_fit(X[-50:], codes[-50:])
    with pytest.raises(ValueError, match="classes"):
        model.partial_fit(X[:50], codes[:50], classes=["0", "1", "2"])
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(X[:50] * np.nan, codes[:50], classes=[0, 1, 2])
    assert state_of(model) == before


@each(STREAMING)
def test_a_stream_keeps_its_first_reading(name, views):
    X, y = views[0], views[1][:, 0]
    model = make(name, 1).partial_fit(X, y).partial_fit(X[:3], [0, 1, 1])
    assert not hasattr(model, "classes_")
    with pytest.raises(ValueError, match="target_type"):
        model.set_params(target_type="labels").partial_fit(X[:3], [0, 1, 1])


@pytest.mark.parametrize("bad", [None, np.nan, 1])
@each(["ridge", *CODERS[:1]])
def test_missing_and_mixed_labels_are_refused(name, bad, labelled):
    X, codes = labelled
    y = FORMS["objects"](codes)
    y[5] = bad
    with pytest.raises(ValueError, match="y contains missing labels"):
        make(name).fit(X, y)
