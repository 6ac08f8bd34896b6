"""``python -m tests.stored`` adds the models that the current format version lacks."""

import json
import pickle
from pathlib import Path

from sklearn.base import clone

from skcca._storage.codec import FORMAT_VERSION

from ..estimators import ALL, CODERS, EXACT, STREAMING, make
from ..helpers import stream
from . import CUT, outputs, rows, wide


def store(model, path, X, y, compact):
    path.write_bytes(pickle.dumps(model, protocol=4))
    loaded = pickle.loads(path.read_bytes())  # which after fit lacks any sample of the rows
    expected = {"labelled": y.ndim == 1, "outputs": outputs(loaded, X, y, compact)}
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n")


folder = Path(__file__).parent / f"v{FORMAT_VERSION}"
folder.mkdir(exist_ok=True)
COMPACT = [
    f"compact_{name}" for name in ("confounded", "probabilistic", "multiview", "consensus", *CODERS)
]
#: Each of these is another estimator's name, with parameters.
VARIANTS = {
    "consensus": ("multiview", {"readout": "training"}),
    "confounded": ("ridge", {"confounds": [3]}),
    "sparse_subspace": ("preconditioned", {"metric_rank": 2}),
    "scored": ("online", {"batch_size": 100}),
    "diagonal": ("preconditioned", {"metric_rank": 0}),
    "low_rank_noise": ("gradient", {"noise": "low_rank"}),
}
FITTED = [f"fitted_{name}" for name in ("preconditioned", "deep", "multiview")]
for name in [*ALL, "sparse", "sparse_kernel", *VARIANTS, *FITTED, *COMPACT, "compact_of_version_3"]:
    if (path := folder / f"{name.rstrip('+')}.pickle").exists():
        continue
    compact, name = name in COMPACT, name.removeprefix("compact_")
    fitted, name = name in FITTED, name.removeprefix("fitted_")
    X, view, labels = rows()
    y = labels if name in (CODERS[0], "probabilistic") else view
    if name == "sparse":
        name, X, y = "iterative", wide(X), wide(y)
    if name == "of_version_3":
        old = folder.with_name("v3") / "compact_multiview"
        path.write_bytes(
            pickle.dumps(pickle.loads(old.with_suffix(".pickle").read_bytes()), protocol=4)
        )
        path.with_suffix(".json").write_text(old.with_suffix(".json").read_text())
        continue
    if name == "sparse_kernel":  # of so few rows that its axes are mixtures of them
        X, y = wide(X), wide(y)
        model = make("probabilistic", k=1.0).partial_fit(X[:100], y[:100])
        model.transform(X)  # so that its solution is stored
        store(model, path, X, y, False)
        continue
    if name == "sparse_subspace":
        X, y = wide(X), wide(y)
    fitted_first = 2000 if name in (*EXACT, "confounded") else 1200 * (name == "scored")
    name, params = VARIANTS.get(name, (name, {}))
    model = make(name, 4 if name in CODERS else 2, **params)
    model.set_params(target_type="labels" if y.ndim == 1 else "auto")
    if fitted_first:  # a stream this short would otherwise hold no moments or held-out scores yet
        model.fit(X[:fitted_first], y[:fitted_first])
    if fitted:
        model.fit(X[:CUT], y[:CUT])
    elif name in STREAMING:
        start = getattr(model, "n_samples_seen_", 0)
        stream(model, X[start:CUT], y[start:CUT], 700)
    if compact:
        earlier = clone(model).fit(X[:1000], y[:1000])
        model = model.compact(align_to=earlier, dtype="float32")
    store(model, path, X, y, compact)
