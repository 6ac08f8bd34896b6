"""Centring repeated measures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skcca import CanonicalRidge, MultiviewCCA
from skcca.preprocessing import GroupCenterer


@pytest.fixture
def visits():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(1e3 + rng.normal(size=(30, 3)), columns=[*"abc"])
    table.insert(1, "subject", rng.permutation(np.repeat([f"{s:02}" for s in range(10)], 3)))
    return table


def test_it_is_the_groupby_formula_on_subjects_that_fit_never_saw(visits):
    visits.loc[0, "a"] = np.nan
    old = visits.subject < "05"
    centerer = GroupCenterer("subject").set_output(transform="pandas").fit(visits[old])
    for rows in (visits[old], visits[~old]):
        expected = rows[[*"abc"]] - rows.groupby("subject").transform("mean")
        pd.testing.assert_frame_equal(centerer.transform(rows), expected)


def test_a_column_that_is_constant_within_subjects_becomes_exactly_zero(visits):
    visits["a"] = visits.subject.astype(int) * 0.1
    assert not GroupCenterer("subject").fit_transform(visits)[:, 0].any()


def test_a_group_of_one_row_warns(visits):
    with pytest.warns(UserWarning, match="one row"):
        assert_allclose(GroupCenterer(1).fit(visits).transform(visits[:1]), 0)


@pytest.mark.parametrize("groups", [[0, 1], "nobody"])
def test_it_needs_exactly_one_column(visits, groups):
    with pytest.raises(ValueError, match="groups"):
        GroupCenterer(groups).fit(visits)


@pytest.mark.parametrize("kind", [CanonicalRidge, MultiviewCCA])
def test_subjects_as_confounds_warn_when_new_ones_come(visits, kind):
    X, old = pd.get_dummies(visits, dtype=float), visits.subject < "05"
    model = kind(1, confounds=slice(3, None)).fit(X[old], visits.a[old] ** 2)
    model.transform(X[old])
    with pytest.warns(UserWarning, match="GroupCenterer"):
        model.transform(X[~old])


def test_codes_are_refused_as_confounds(visits):
    with pytest.raises((TypeError, ValueError), match="OneHotEncoder"):
        CanonicalRidge(1, confounds=["subject"]).fit(visits, visits.a)


def test_other_input_features_and_infinity_are_refused():
    table = pd.DataFrame({"a": [1.0, 2, 3, 4], "g": [0, 0, 1, 1]})
    with pytest.raises(ValueError, match="input_features"):
        GroupCenterer("g").fit(table).get_feature_names_out(["g", "a"])
    with pytest.raises(ValueError, match="infinity"):
        GroupCenterer("g").fit_transform(table.replace(2.0, -np.inf))
