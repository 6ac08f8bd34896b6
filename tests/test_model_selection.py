from functools import partial

import numpy as np
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skcca.metrics import demographic_parity_difference
from skcca.model_selection import select_fair_model


@pytest.mark.parametrize(("share", "expected"), [(1.0, 0), (0.9, 2), (0.5, 3)])
def test_takes_the_fairest_of_the_accurate_enough(share, expected):
    results = {
        "mean_test_accuracy": [0.9, 0.82, 0.85, 0.5, np.nan],
        "mean_test_gap": [-0.3, -0.1, -0.1, 0.0, 0.0],
    }
    assert select_fair_model(results, share=share) == expected


def test_serves_as_refit():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal(2000), rng.integers(2, size=2000)])
    y = X[:, 0] + 0.4 * X[:, 1] + 0.3 * rng.standard_normal(2000) > 0
    choices = [[("kept", "passthrough", columns)] for columns in ([0, 1], [0])]
    scoring = {
        "accuracy": "accuracy",
        "ddp": lambda model, X, y: -demographic_parity_difference(model.predict(X), X[:, 1]),
    }
    for refit, winner in ((select_fair_model, 1), (partial(select_fair_model, share=1.0), 0)):
        pipeline = make_pipeline(ColumnTransformer([]), LogisticRegression())
        grid = {"columntransformer__transformers": choices}
        search = GridSearchCV(pipeline, grid, scoring=scoring, refit=refit).fit(X, y)
        assert search.best_index_ == winner


def test_scorers_that_are_missing_or_ambiguous_are_named():
    with pytest.raises(ValueError, match="accuracy='accuracy' is not in cv_results"):
        select_fair_model({"mean_test_score": [1.0]})
    with pytest.raises(ValueError, match="unfairness="):
        select_fair_model({f"mean_test_{name}": [1.0] for name in ("accuracy", "deo", "ddp")})
