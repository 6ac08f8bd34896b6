"""Models pickled in mid-stream, one folder a format version. Old folders never change."""

import pickle
from io import BytesIO

import numpy as np
from scipy import sparse

#: Rows before the pickle. This many fill every solver's first block, and leave some waiting.
CUT = 2100


def rows():
    """Return X, y and labels from a formula, since random generators may change."""
    X, noise = np.hsplit(
        np.sin(np.outer(np.arange(1, 3001), np.sqrt([2, 3, 5, 7, 11, 13, 17]))), [4]
    )
    y = X[:, :3] * [1.0, 0.6, 0.2] + noise / 2
    return X, y, np.array(["a", "b", "c"])[y.argmax(axis=1)]


def wide(view):
    """Return a view as sparse rows among unused columns, which a summary keeps as sparse sums."""
    return sparse.hstack([sparse.csr_array(view), sparse.csr_array((len(view), 200))], format="csr")


def outputs(model, X, y, compact=False):
    """Return what a model says now, and after the rest of the stream if it can resume."""
    found = {"transform": model.transform(X[:5]), "score": model.score(X, y)}
    if compact:
        found["predict"] = model.predict_proba(X[:5]) if y.ndim == 1 else model.predict(X[:5])
    elif hasattr(model, "partial_fit"):
        found["resumed"] = model.partial_fit(X[CUT:], y[CUT:]).transform(X[:5])
    return {key: np.asarray(value).tolist() for key, value in found.items()}


def plain_state(path):
    """Return what a pickle holds, without building or migrating its estimator."""

    class Raw:
        def __setstate__(self, state):
            self.state = state

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            return Raw if module.startswith("skcca") else super().find_class(module, name)

    return Reader(BytesIO(path.read_bytes())).load().state
