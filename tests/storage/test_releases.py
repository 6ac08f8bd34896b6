"""Streams that each released commit pickles now, loaded and resumed by today's code."""

import pickle
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from ..stored import sweep

RELEASES = ["f8248c6", "d9b603f", "fe3fc19"]
#: Rows that were waiting take today's step, so these results can move by sampling noise.
STEPPING = ("StochasticRiemannianCCA", "SparseCovarianceCoder")
#: What format 1 stored of these two streams was poor: it had nearly the same component twice, or a
#: variance that was off by half. Its own step on the waiting rows hid that.
KNOWN_SHORTFALLS = {
    (
        "f8248c6",
        "StochasticRiemannianCCA {'k1': inf, 'random_state': 0} [(7, 5), 'dense', 2500]",
    ): 0.06,
    (
        "f8248c6",
        "StochasticRiemannianCCA {'scale': True, 'k1': 50.0, 'k2': 50.0, 'random_state': 0} "
        "[(30, 20), 'labels', 730]",
    ): 0.12,
}
#: Format 1 kept too little of this stream's covariance to catch up with one that starts exactly.
SLOW_TO_RESUME = (
    "f8248c6",
    "StochasticRiemannianCCA {'batch_size': 100, 'random_state': 0} [(30, 20), 'labels', 730]",
)


def pickled_by(commit, folder):
    root = Path(__file__).parents[2]
    archive = subprocess.run(["git", "archive", commit, "skcca"], cwd=root, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {commit} in the git history")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")
    script = folder / "sweep.py"
    script.write_text(Path(sweep.__file__).read_text())
    subprocess.run([sys.executable, script, folder / "results"], check=True)
    source, results = pickle.loads((folder / "results").read_bytes())
    assert Path(source).is_relative_to(folder)
    return results


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("commit", RELEASES)
def test_released_streams_load_whole_and_resume(commit, tmp_path):
    shortfalls = {}
    for name, params, data, blobs, predicted, (scores, *then) in pickled_by(commit, tmp_path):
        model, case = pickle.loads(blobs[0]), f"{name} {params} {data}"
        # A stream that had only waiting rows was then solved by an iteration, and is now exact.
        tolerance = 1e-4 if name == "StochasticRiemannianCCA" and data[2] <= 50 else 1e-6
        for copy in map(pickle.loads, blobs * (predicted is not None)):
            for served in (copy, pickle.loads(pickle.dumps(copy))):
                found = sweep.predictions(served, *data)
                assert_allclose(found, predicted, 1e-6, tolerance, err_msg=case)
        loaded_scores, *now = sweep.outputs(model, *data)
        if name not in STEPPING:
            assert_allclose(loaded_scores, scores, atol=1e-6, err_msg=case)
            assert now[0] == pytest.approx(then[0], abs=1e-6), case
            is_rule = commit == "fe3fc19" and (name == "SparseCCA" or "auto" in str(params))
            if not (is_rule or (commit == "d9b603f" and "n_nonzero" in str(params))):
                assert now[1] == pytest.approx(then[1], abs=1e-6), case
                continue
            # "auto" is now the number that it stood for, and no longer follows the rows. A sparse
            # model that learns more chooses its columns by today's search.
            assert "'auto'" not in str([getattr(model, k, 0) for k in ("k1", "k2", "ridge")]), case
            fresh = sweep.streamed(clone(model), *sweep.views(*data), 0, data[2])
            assert now[1] == pytest.approx(sweep.outputs(fresh, *data)[2], abs=1e-6), case
            continue
        # A stream need not do better than today's solver does on the same rows.
        fresh = sweep.streamed(clone(model), *sweep.views(*data), 0, data[2])
        shortfalls[case] = np.minimum(then, sweep.outputs(fresh, *data)[1:]) - now
    for case, (on_loading, on_resuming) in shortfalls.items():
        assert on_loading < KNOWN_SHORTFALLS.get((commit, case), 0.03), case
        assert on_resuming < (0.05 if (commit, case) == SLOW_TO_RESUME else 0.03), case
