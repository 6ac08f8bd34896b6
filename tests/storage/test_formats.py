import json
import pickle
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import r2_score

from skcca import CanonicalRidge
from skcca._base import persistence

from .. import stored
from ..estimators import ALL, each, make
from ..helpers import unsettled_is_expected, word_pairs

FOLDER = Path(stored.__file__).parent

#: That solver's step has changed. ``stochastic/test_version_1.py`` tests its migration.
PATHS = sorted(set(FOLDER.glob("v*/*.pickle")) - {FOLDER / "v1" / "preconditioned.pickle"})


@pytest.mark.parametrize("path", PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
@unsettled_is_expected
def test_a_stored_model_loads_gives_its_outputs_and_resumes(path):
    if path.stem == "deep":
        pytest.importorskip("torch")
    expected = json.loads(path.with_suffix(".json").read_text())
    X, view, labels = stored.rows()
    X, view = (stored.wide(part) for part in (X, view)) if path.stem == "sparse" else (X, view)
    model, y = pickle.loads(path.read_bytes()), labels if expected["labelled"] else view
    found = stored.outputs(model, X, y, compact=path.stem.startswith("compact"))
    for key, values in expected["outputs"].items():
        # Version 1 of RSG+ stepped with a wrong whitening and PCA term, so its later path differs.
        corrected = path == FOLDER / "v1" / "rsg.pickle" and key == "resumed"
        tolerance = 0.03 if corrected else 5e-3 if path.stem == "deep" else 1e-4
        assert_allclose(found[key], values, atol=tolerance)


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
    assert (FOLDER / f"v{persistence.FORMAT_VERSION}" / f"{name.rstrip('+')}.pickle").is_file()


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
        patch.setattr(persistence, "FORMAT_VERSION", persistence.FORMAT_VERSION + 1)
        future = pickle.dumps(CanonicalRidge().fit(*views))
    with pytest.raises(ValueError, match=r"format version \d+.*Upgrade skcca"):
        pickle.loads(future)


def test_an_older_format_is_migrated_and_new_arguments_take_their_default(views, monkeypatch):
    model, version = CanonicalRidge(2).fit(*views), persistence.FORMAT_VERSION
    old = pickle.dumps(model)

    def migrate(state):
        del state["attributes"]["scale"]
        return state | {"attributes": state["attributes"] | {"n_components": 1}}

    monkeypatch.setattr(persistence, "FORMAT_VERSION", version + 1)
    monkeypatch.setitem(persistence.MIGRATIONS, version, migrate)
    loaded = pickle.loads(old)
    assert loaded.scale is False
    assert_allclose(loaded.transform(views[0]), model.transform(views[0])[:, :1])


def test_wide_sparse_rows_of_version_1_resume_and_merge():
    X, y = (
        sparse.csr_array((v.data, v.indices, v.indptr), (3000, 2**20)) for v in word_pairs(3000, 50)
    )
    state = CanonicalRidge(2).partial_fit(X[:1000], y[:1000]).__getstate__()
    x_rows, y_rows = state["model"]["state"]["pending"][0]["views"]
    rows = {"record": "rows", "x": x_rows, "y": y_rows, "weights": np.ones(1000)}
    summary = {"record": "summary", "widths": (2**20,) * 2, "half_life": None, "moments": None}
    state["model"]["state"] = summary | {"pending": (rows,)}
    first, second = CanonicalRidge(), CanonicalRidge()
    for model in (first, second):
        model.__setstate__(state | {"format_version": 1})
    first.merge(second).partial_fit(X[1000:], y[1000:])
    expected = CanonicalRidge(2).fit(X, y, np.where(np.arange(3000) < 1000, 2, 1))
    assert_allclose(first.transform(X), expected.transform(X), atol=1e-8)
