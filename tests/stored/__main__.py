"""``python -m tests.stored`` adds the models that the current format version lacks."""

import json
import pickle
from pathlib import Path

from sklearn.base import clone

from skcca._storage.codec import FORMAT_VERSION

from ..estimators import ALL, CODERS, EXACT, STREAMING, make
from ..helpers import stream
from . import CUT, outputs, rows, wide

folder = Path(__file__).parent / f"v{FORMAT_VERSION}"
folder.mkdir(exist_ok=True)
COMPACT = [f"compact_{name}" for name in ("confounded", "probabilistic", "multiview", *CODERS)]
#: Each of these is another estimator's name, with parameters.
VARIANTS = {
    "confounded": ("ridge", {"confounds": [3]}),
    "low_rank": ("preconditioned", {"metric_rank": 2}),
    "low_rank_noise": ("gradient", {"noise": "low_rank"}),
}
FITTED = ["fitted_preconditioned", "fitted_deep"]
for name in [*ALL, "sparse", *VARIANTS, *FITTED, *COMPACT]:
    if (path := folder / f"{name.rstrip('+')}.pickle").exists():
        continue
    compact, name = name in COMPACT, name.removeprefix("compact_")
    fitted, name = name in FITTED, name.removeprefix("fitted_")
    X, view, labels = rows()
    y = labels if name in (CODERS[0], "probabilistic") else view
    if name == "sparse":
        name, X, y = "iterative", wide(X), wide(y)
    name, params = VARIANTS.get(name, (name, {}))
    model = make(name, 4 if name in CODERS else 2, **params)
    if name in EXACT:  # a stream this short would otherwise hold no moments yet
        model.fit(X[:2000], y[:2000])
    if fitted:
        model.fit(X[:CUT], y[:CUT])
    elif name in STREAMING:
        start = getattr(model, "n_samples_seen_", 0)
        stream(model, X[start:CUT], y[start:CUT], 700)
    if compact:
        earlier = clone(model).fit(X[:1000], y[:1000])
        model = model.compact(align_to=earlier, dtype="float32")
    path.write_bytes(pickle.dumps(model, protocol=4))
    expected = {"labelled": y is labels, "outputs": outputs(model, X, y, compact)}
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
