"""Work under joblib's multiprocessing backend, which has no generators and pickles no closure."""

import joblib
import pytest
from numpy.testing import assert_allclose

from skcca import CanonicalRidgeCV, stats

from ..estimators import make

JOBS = {
    "search": lambda *views, **jobs: CanonicalRidgeCV(1, **jobs).fit(*views).best_score_,
    "test": lambda *v, **jobs: stats.permutation_test(make("ridge"), *v, 9, 0, **jobs).p_value,
    "bootstrap": lambda *v, **jobs: stats.bootstrap(make("ridge"), *v, 9, 0, **jobs).x_loadings,
    "folds": lambda *v, **jobs: stats.cross_validated_correlations(make("ridge"), *v, **jobs).mean,
    "selection": lambda *v, **jobs: stats.selection_frequency(
        make("selective"), *v, 4, random_state=0, **jobs
    ).frequency["X"],
}


@pytest.mark.parametrize("n_jobs", [None, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_the_backend_changes_no_result(job, n_jobs, views):
    with joblib.parallel_config(backend="multiprocessing"):
        found = JOBS[job](*views, n_jobs=n_jobs)
    assert_allclose(found, JOBS[job](*views))
