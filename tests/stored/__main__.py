"""``python -m tests.stored`` adds the models that the current format version lacks."""

import json
import pickle
from pathlib import Path

from skcca._base.persistence import FORMAT_VERSION

from ..estimators import ALL, CODERS, EXACT, STREAMING, make
from ..helpers import stream
from . import CUT, outputs, rows, wide

folder = Path(__file__).parent / f"v{FORMAT_VERSION}"
folder.mkdir(exist_ok=True)
for name in [*ALL, "sparse", "confounded"]:
    if (path := folder / f"{name.rstrip('+')}.pickle").exists():
        continue
    X, view, labels = rows()
    y = labels if name in (CODERS[0], "probabilistic") else view
    if name == "sparse":
        name, X, y = "iterative", wide(X), wide(y)
    name, params = ("ridge", {"confounds": [3]}) if name == "confounded" else (name, {})
    model = make(name, 4 if name in CODERS else 2, **params)
    if name in EXACT:  # a stream this short would otherwise hold no moments yet
        model.fit(X[:2000], y[:2000])
    if name in STREAMING:
        start = getattr(model, "n_samples_seen_", 0)
        stream(model, X[start:CUT], y[start:CUT], 700)
    path.write_bytes(pickle.dumps(model, protocol=4))
    expected = {"labelled": y is labels, "outputs": outputs(model, X, y)}
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
