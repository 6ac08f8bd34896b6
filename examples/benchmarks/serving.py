"""Serving: the size of a compact copy, one query's time, and a stored index."""

import os
import pickle
import timeit
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
from _common import report, run_sections
from sklearn.feature_extraction.text import TfidfVectorizer
from wide import WIDTH, captions

from skcca import CanonicalRidge, StochasticRiemannianCCA
from skcca.metrics import retrieval_recall
from skcca.pipeline import TwoViewPipeline

EARLY = 15_000


def models():
    """Yield each model with its test rows of X."""
    for hashed in (None, WIDTH):
        (X, y), (queries, _) = captions(hashed)
        label = ", hashed to 2**20" if hashed else ""
        yield f"CanonicalRidge{label}", CanonicalRidge(64).fit(X, y), queries
    (X, y), (queries, _) = captions()
    model = StochasticRiemannianCCA(64, k1=1, k2=1, max_iter=2, random_state=0)
    yield "StochasticRiemannianCCA", model.fit(X, y), queries


def microseconds(function, rows):
    return min(timeit.repeat(lambda: list(map(function, rows)), number=1)) / len(rows) * 1e6


def copies():
    """sentence pairs, k = 64: megabytes, and microseconds for one sparse row"""
    report("", "weights", "pickle", "ratio", "bare", "transform", "ratio")
    for name, model, queries in models():
        size = (model.x_weights_.nbytes + model.y_weights_.nbytes) / 1e6
        weights, rows = np.ascontiguousarray(model.x_weights_), [queries[[i]] for i in range(200)]
        kinds = {name: model, "  compact": model.compact()}
        kinds["  compact, float32"] = model.compact(dtype=np.float32)
        kinds["  compact, aligned"] = model.compact(align_to=model)
        for label, own in kinds.items():
            stored = len(pickle.dumps(own)) / 1e6
            bare, time = (
                microseconds(f, rows) for f in (lambda r, w=weights: r @ w, own.transform)
            )
            report(label, size, stored, stored / size, bare, time, time / bare)


def recalls(name, early, late, queries, documents):
    stored, aligned = early.transform_y(documents), late.compact(align_to=early.compact())
    scores = (model.transform(queries)[:, :64] for model in (early, late, aligned))
    found = (retrieval_recall(own, stored) for own in scores)
    report(name, *found, retrieval_recall(*late.transform(queries, documents)))


def index():
    """recall@1 in an index from 15,000 pairs, by whose queries search it; and in a new index"""
    report("", "early", "late", "aligned", "new index")
    (X, y), test = captions()
    for name, model in {
        "CanonicalRidge": CanonicalRidge(64),
        "StochasticRiemannianCCA": StochasticRiemannianCCA(64, k1=1, k2=1, random_state=0),
    }.items():
        early = model.partial_fit(X[:EARLY], y[:EARLY])
        recalls(name, early, deepcopy(early).partial_fit(X[EARLY:], y[EARLY:]), *test)
    early, late = CanonicalRidge(64).fit(X[:EARLY], y[:EARLY]), CanonicalRidge(128).fit(X, y)
    recalls("CanonicalRidge, later with k = 128", early, late, *test)
    table = pd.read_csv(Path(os.environ["SKCCA_DATA"]) / "multi30k.csv.gz", keep_default_na=False)
    train, test = (table[table.part == part] for part in ("train", "test"))
    words = dict.fromkeys(("x_transformer", "y_transformer"), TfidfVectorizer())
    early, late = (
        TwoViewPipeline(CanonicalRidge(64), **words).fit(rows.en, rows.de)
        for rows in (train[:EARLY], train)
    )
    recalls("a pipeline, with new vocabularies", early, late, test.en, test.de)


if __name__ == "__main__":
    run_sections(__doc__, copies, index)
