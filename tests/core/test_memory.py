"""The memory limit."""

from contextlib import suppress

import numpy as np
import pytest
from scipy import sparse
from sklearn.impute import SimpleImputer

from skcca import CanonicalRidge, SparseCCA, StochasticRiemannianCCA
from skcca._core.memory import cgroup_limits, memory_limit

from ..estimators import STREAMING, each, make
from ..helpers import allocating_less_than, blobs, state_of


@pytest.mark.parametrize(
    ("line", "mount", "name"),
    [("0::", "", "memory.max"), ("4:memory:", "memory", "memory.limit_in_bytes")],
)
def test_the_limit_of_a_job_is_found_above_its_steps(tmp_path, line, mount, name):
    assert not list(cgroup_limits(tmp_path))
    job = tmp_path / "sys/fs/cgroup" / mount / "slurm/job_7"
    for folder in (job / "step_0", tmp_path / "proc/self"):
        folder.mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"{line}/slurm/job_7/step_0\n")
    (job / name).write_text("4000\n")
    (job / "step_0" / name).write_text("max\n")
    assert list(cgroup_limits(tmp_path)) == [4000]


def test_the_user_can_overrule_the_limit(monkeypatch):
    X = np.random.default_rng(0).normal(size=(300, 100))
    monkeypatch.setenv("SKCCA_MEMORY_LIMIT", "1e5")
    with pytest.raises(ValueError, match="SKCCA_MEMORY_LIMIT"):
        CanonicalRidge().fit(X, X**2)
    monkeypatch.setenv("SKCCA_MEMORY_LIMIT", "1e18")
    assert memory_limit() == 1e18
    monkeypatch.setenv("SKCCA_MEMORY_LIMIT", "plenty")
    with pytest.raises(ValueError, match="number of bytes"):
        memory_limit()


@pytest.mark.parametrize("kind", [CanonicalRidge, SparseCCA, StochasticRiemannianCCA])
def test_absurdly_wide_sparse_input_is_refused(kind):
    X = sparse.csr_array((np.ones(9), np.arange(9), np.arange(10)), shape=(9, 2**40))
    with pytest.raises(ValueError, match="would need about"):
        kind(1).fit(X, np.arange(9.0) / 7)


@pytest.mark.parametrize("n_rows", [20, 3000])
@each([name for name in STREAMING if name != "deep"])
@pytest.mark.filterwarnings("ignore")
def test_classes_that_are_added_later_respect_the_limit(name, n_rows, monkeypatch):
    X, labels = blobs(n_rows, 10, 3)
    model = make(name).partial_fit(X, labels)
    before = state_of(model)
    monkeypatch.setenv("SKCCA_MEMORY_LIMIT", "2e7")
    with allocating_less_than(100), suppress(ValueError):
        model.partial_fit(X[:5], labels[:5], classes=np.arange(20_000).astype(str))
    assert len(model.classes_) == 20_000 or state_of(model) == before


@pytest.mark.parametrize("n_components", [None, 4])
def test_a_coder_of_too_many_classes_is_refused(n_components, monkeypatch):
    monkeypatch.setenv("SKCCA_MEMORY_LIMIT", "1e9")
    with pytest.raises(ValueError, match="fewer classes"):
        make("online", n_components).fit(np.zeros((60_000, 3)), np.arange(60_000) // 2)


def test_sparse_rows_are_not_made_dense_for_an_imputer_beyond_the_limit(monkeypatch):
    monkeypatch.setenv("SKCCA_MEMORY_LIMIT", "1e8")
    X = sparse.eye_array(2000, 50_000, format="csr")
    with allocating_less_than(100), pytest.raises(ValueError, match="Imputing"):
        make("multiview", imputer=SimpleImputer()).fit(X)
