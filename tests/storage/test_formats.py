import inspect
import json
import pickle
import subprocess
import sys
from io import BytesIO
from operator import itemgetter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import r2_score

from skcca import CanonicalRidge
from skcca._base import readout
from skcca._base.stream import Stream
from skcca._storage import codec, plain

from .. import stored
from ..estimators import ALL, CODERS, STOCHASTIC, SUMMARISED, each, make
from ..helpers import state_of, unsettled_is_expected, word_pairs

FOLDER = Path(stored.__file__).parent

#: The waiting rows of these take a step that differs from version 1's. See ``test_version_1.py``.
STEP_CHANGED = {FOLDER / "v1" / "preconditioned.pickle", FOLDER / "v1" / "gradient.pickle"}
LOW_RANK = FOLDER / "v2" / "low_rank.pickle"
PATHS = sorted(set(FOLDER.glob("v*/*.pickle")) - STEP_CHANGED)


@pytest.mark.parametrize("path", PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
@unsettled_is_expected
def test_a_stored_model_loads_gives_its_outputs_and_resumes(path):
    if path.stem.endswith("deep"):
        pytest.importorskip("torch")
    expected = json.loads(path.with_suffix(".json").read_text())
    X, view, labels = stored.rows()
    X, view = (stored.wide(part) for part in (X, view)) if "sparse" in path.stem else (X, view)
    model, y = pickle.loads(path.read_bytes()), labels if expected["labelled"] else view
    found = stored.outputs(model, X, y, compact=path.stem.startswith("compact"))
    for key, values in expected["outputs"].items():
        # Version 1 of RSG+ stepped with a wrong whitening and PCA term, so its later path differs.
        corrected = path == FOLDER / "v1" / "rsg.pickle" and key == "resumed"
        tolerance = 0.03 if corrected else 5e-3 if path.stem.endswith("deep") else 1e-4
        # Waiting rows take today's step, whose gain differs where a metric is of low rank.
        assert_allclose(found[key], values, atol=0.02 if path == LOW_RANK else tolerance)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("v1/*.pickle")), ids=lambda path: path.stem)
@unsettled_is_expected
def test_a_model_of_version_1_predicts(path):
    if path.stem == "deep":
        pytest.importorskip("torch")
    model, (X, view, labels) = pickle.loads(path.read_bytes()), stored.rows()
    if hasattr(model, "classes_"):
        best = LinearDiscriminantAnalysis().fit(model.transform(X), labels)
        assert np.mean(model.predict(X) == best.predict(model.transform(X))) > 0.95
        assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    else:
        assert r2_score(view, model.predict(X)) > 0.3


@each(ALL)
def test_the_current_format_has_a_stored_model(name):
    assert (FOLDER / f"v{codec.FORMAT_VERSION}" / f"{name.rstrip('+')}.pickle").is_file()


@each(ALL)
def test_a_pickle_names_only_its_public_class_and_numpy(name, views):
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    model = make(name).fit(*views)
    Recorder(BytesIO(pickle.dumps(model))).load()
    public = type(model).__module__, type(model).__name__
    assert {pair for pair in named if not pair[0].startswith(("numpy", "builtins"))} == {public}


def test_a_newer_format_is_refused(views, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(codec, "FORMAT_VERSION", codec.FORMAT_VERSION + 1)
        future = pickle.dumps(CanonicalRidge().fit(*views))
    with pytest.raises(ValueError, match=r"format version \d+.*Upgrade skcca"):
        pickle.loads(future)


def test_an_older_format_is_migrated_and_new_arguments_take_their_default(views, monkeypatch):
    old, version = CanonicalRidge(2).fit(*views).__getstate__(), codec.FORMAT_VERSION
    del old["attributes"]["tol"]
    monkeypatch.setattr(codec, "FORMAT_VERSION", version + 1)
    monkeypatch.setitem(codec.MIGRATIONS, version, lambda model: model | {"n_rows": 7})
    loaded = CanonicalRidge.__new__(CanonicalRidge)
    loaded.__setstate__(old)
    assert (loaded.tol, loaded.n_samples_seen_) == (CanonicalRidge().tol, 7)


def test_every_kind_of_record_has_a_stored_model_with_todays_keys():
    pytest.importorskip("skcca.nn", exc_type=ImportError)  # which declares its own records
    keys = {}
    rules = dict.fromkeys(codec.RECORDS, lambda found: keys.update({found["record"]: set(found)}))
    for path in FOLDER.glob(f"v{codec.FORMAT_VERSION}/*.pickle"):
        plain.rewrite(itemgetter("model", "solution")(stored.plain_state(path)), rules)
    assert keys == {tag: {"record", *fields} for tag, (_, fields) in codec.RECORDS.items()}


def test_every_field_is_stored_but_those_that_parameters_set_on_reading():
    pytest.importorskip("skcca.nn", exc_type=ImportError)
    unstored = {
        name
        for cls, fields in codec.RECORDS.values()
        for name in set(inspect.signature(cls).parameters) ^ set(fields.values())
    }
    assert unstored == {"leverage", "fits", "tol", "n_jobs", "device"}


@each([*STOCHASTIC, *CODERS])
@unsettled_is_expected
def test_a_loaded_stream_serves_without_a_step_on_its_waiting_rows(name, monkeypatch):
    X, _, labels = stored.rows()
    model = make(name, target_type="labels").partial_fit(X[:2150], labels[:2150])
    unread = state_of(model)
    expected = model.transform(X), model.predict_proba(X)
    assert state_of(model) == unread
    monkeypatch.delattr(Stream, "flushed")
    loaded = pickle.loads(unread)
    assert_array_equal(loaded.transform(X), expected[0])
    assert_array_equal(loaded.predict_proba(X), expected[1])


def test_storing_a_stream_neither_warns_nor_uses_up_its_warning():
    model = make("preconditioned").partial_fit(*np.random.default_rng(0).normal(size=(2, 300, 20)))
    for copy in (pickle.loads(pickle.dumps(model)), model):
        with pytest.warns(UserWarning, match="cannot be told from noise"):
            copy.transform(np.zeros((1, 20)))


def test_wide_sparse_rows_of_version_1_resume_and_merge():
    X, y = (
        sparse.csr_array((v.data, v.indices, v.indptr), (3000, 2**20)) for v in word_pairs(3000, 50)
    )
    state = (
        CanonicalRidge(2, k1=1, k2=1, scale=False).partial_fit(X[:1000], y[:1000]).__getstate__()
    )
    x_rows, y_rows = state["model"]["state"]["pending"][0]["views"]
    rows = {"record": "rows", "x": x_rows, "y": y_rows, "weights": np.ones(1000)}
    summary = {"record": "summary", "widths": (2**20,) * 2, "half_life": None, "moments": None}
    del state["model"]["compact"]
    state["model"]["state"] = summary | {"pending": (rows,)}
    first, second = CanonicalRidge(), CanonicalRidge()
    for model in (first, second):
        model.__setstate__(state | {"format_version": 1})
    first.merge(second).partial_fit(X[1000:], y[1000:])
    expected = CanonicalRidge(2, k1=1, k2=1).fit(X, y, np.where(np.arange(3000) < 1000, 2, 1))
    assert_allclose(first.transform(X), expected.transform(X), atol=1e-8)


@each(SUMMARISED)
def test_a_solved_model_loads_without_a_solver_and_an_unread_one_is_not_solved(
    name, views, monkeypatch
):
    X, labels = views[0], views[1].argmax(axis=1)
    model = make(name, target_type="labels").fit(X, labels)
    blob, unread = (
        pickle.dumps(model),
        None if name == "cv" else make(name, target_type="labels").partial_fit(X, labels),
    )
    monkeypatch.setattr(type(model), "_solve", None)
    monkeypatch.setattr(readout, "stack_of", None)
    loaded = pickle.loads(blob)
    for method in ("transform", "predict_proba"):
        assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    assert unread is None or unread.__getstate__()["solution"] is None


def test_a_solution_is_not_stored_for_other_parameters(views):
    model = CanonicalRidge(2).fit(*views).set_params(n_components=1)
    assert pickle.loads(pickle.dumps(model)).transform(views[0]).shape == (400, 1)


def test_the_auto_of_version_3_loads_as_a_number():
    model = pickle.loads((FOLDER / "v3" / "selective.pickle").read_bytes())
    assert (model.k1, model.k2) == (model.k1_, model.k2_) and model.scale is True


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cv", "probabilistic", "selective"])
def test_a_pickle_that_names_a_former_module_loads_in_a_new_process(name):
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).n_components_)"
    command = [sys.executable, "-c", code, str(FOLDER / "v3" / f"{name}.pickle")]
    assert int(subprocess.check_output(command)) > 0
