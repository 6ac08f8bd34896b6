"""CanonicalRidge on wide sparse views."""

import resource
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from os import environ
from pathlib import Path

import numpy as np
import pandas as pd
from _common import compare_times, report, run_sections, seconds, stream
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skcca import CanonicalRidge, CanonicalRidgeCV
from skcca.metrics import retrieval_recall

WIDTH = 2**20


@cache
def captions(hashed=None):
    """Return the training views and the test views, perhaps hashed to so many columns."""
    table = pd.read_csv(Path(environ["SKCCA_DATA"]) / "multi30k.csv.gz", keep_default_na=False)
    views = []
    for language in ("en", "de"):
        hasher = HashingVectorizer(n_features=hashed, norm=None, alternate_sign=False)
        words = make_pipeline(hasher, TfidfTransformer()) if hashed else TfidfVectorizer()
        train, test = (table[language][table.part == part] for part in ("train", "test"))
        views.append((words.fit_transform(train), words.transform(test)))
    return tuple(zip(*views, strict=True))


def quality(name, model, test):
    recall = retrieval_recall(*model.transform(*test), 1)
    objective = f"{model.singular_values_.sum():.4f}"
    report(name, objective, model.score(*test), recall, model.n_iter_)


def sentences():
    """29,000 sentence pairs, k = 64"""
    (X, y), test = captions()
    hashed, hashed_test = captions(hashed=WIDTH)
    compare_times({
        "fit": lambda: CanonicalRidge(64).fit(X, y),
        "fit, tol=0.1": lambda: CanonicalRidge(64, tol=0.1).fit(X, y),
        "fit, hashed to 2**20 columns": lambda: CanonicalRidge(64).fit(*hashed),
    }, repeats=3)  # fmt: skip
    report("", "objective", "test sum", "recall@1", "steps")
    whole = CanonicalRidge(64).fit(X, y)
    quality("fit", whole, test)
    quality("fit, tol=0.1", CanonicalRidge(64, tol=0.1).fit(X, y), test)
    quality("hashed", CanonicalRidge(64).fit(*hashed), hashed_test)
    first, second = (CanonicalRidge(64).partial_fit(X[i::2], y[i::2]) for i in (0, 1))
    others = {
        "batches of 500": stream(CanonicalRidge(64), X, y, 500),
        "halves": first.merge(second),
    }
    for name, model in others.items():
        quality(name, model, test)
        report(
            "  largest change in a test score",
            abs(model.transform(test[0]) - whole.transform(test[0])).max(),
        )


def search():
    """sentence pairs, k = 8, a 3 x 3 grid with 3 folds"""
    (X, y), _ = captions()
    ridges = [0.5, 1.5, 5.0]
    slow = GridSearchCV(CanonicalRidge(8), {"k1": ridges, "k2": ridges}, cv=3)
    fast = CanonicalRidgeCV(8, k1s=ridges, k2s=ridges, cv=3)
    times = [seconds(lambda model=model: model.fit(X, y)) for model in (slow, fast)]
    report("seconds: GridSearchCV, CanonicalRidgeCV, ratio", *times, times[0] / times[1])
    scores = [model.cv_results_["mean_test_score"] for model in (slow, fast)]
    report("largest difference in a score", abs(scores[0] - scores[1]).max())


def topic_pairs(n_rows, n_topics=17, n_tokens=20):
    """Return rows of length 1. Half the tokens are from the row's topic, and half from anywhere."""
    rng, views = np.random.default_rng(0), []
    topics = rng.integers(n_topics, size=(n_rows, 1))
    for vocabularies in rng.integers(WIDTH, size=(2, n_topics, 300)):
        tokens = rng.integers(WIDTH, size=(n_rows, n_tokens), dtype=np.int32)
        tokens[:, ::2] = vocabularies[topics, rng.integers(300, size=(n_rows, n_tokens // 2))]
        starts = np.arange(0, tokens.size + 1, n_tokens, dtype=np.int32)
        values = np.full(tokens.size, n_tokens**-0.5)
        views.append(sparse.csr_array((values, tokens.ravel(), starts), (n_rows, WIDTH)))
    return views


def fit_topics(n_rows):
    warnings.simplefilter("error")
    X, y = topic_pairs(n_rows)
    model = CanonicalRidge(16)
    spent = seconds(lambda: model.fit(X, y))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return spent, peak, model.n_iter_, model.singular_values_.sum()


def million():
    """17 topics in 2**20 columns a view, k = 16; each fit has its own process"""
    report("", "seconds", "peak GB", "steps", "objective")
    times = []
    for n_rows in (100_000, 1_000_000):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            result = pool.submit(fit_topics, n_rows).result()
        report(f"{n_rows:,} rows", *result)
        times.append(result[0])
    report("ratio", times[1] / times[0])


if __name__ == "__main__":
    run_sections(__doc__, sentences, search, million)
