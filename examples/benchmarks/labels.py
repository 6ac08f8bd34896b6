"""Class labels as the second view: text with many classes, small tables and sorted streams."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from _common import report, run_sections, stream
from sklearn import datasets
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sparse_coding import accuracy, classifier, load

from skcca import CanonicalRidge, SparseCovarianceCoder


def read(name):
    return pd.read_csv(Path(os.environ["SKCCA_DATA"]) / name)


def questions():
    table = read("banking77.csv.gz")
    parts = [table[table.part == name] for name in ("train", "test")]
    words = TfidfVectorizer().fit(parts[0].text)
    return [(words.transform(part.text), part.category.to_numpy(str)) for part in parts]


def predictions(model, X, y):
    return np.mean(model.predict(X) == y), log_loss(y, model.predict_proba(X))


def banking():
    """Banking77: test accuracy and log loss of predict, and accuracy of the features"""
    training, test = questions()
    raw = LogisticRegression(C=10, max_iter=500).fit(*training)
    report("LogisticRegression(C=10)", *predictions(raw, *test))
    models = {
        "CanonicalRidge()": CanonicalRidge(target_type="labels"),
        **{
            f"coder, seed {s}": SparseCovarianceCoder(random_state=s, target_type="labels")
            for s in range(3)
        },
        "coder, no label contrast": SparseCovarianceCoder(
            label_contrast=False, random_state=0, target_type="labels"
        ),
        "coder, six atoms a class": SparseCovarianceCoder(
            6 * 77, random_state=0, target_type="labels"
        ),
    }
    for name, model in models.items():
        report(name, *predictions(model.fit(*training), *test), accuracy(model, training, test))


def tables():
    """accuracy of shrinkage LDA, the coder's predict and its features, and its passes"""
    names = "iris", "wine", "breast_cancer", "digits"
    found = {name: getattr(datasets, f"load_{name}")(return_X_y=True) for name in names}
    tumours, adult = read("breast_tcga.csv.gz"), read("adult.csv.gz")[:3000]
    found["tumours"] = tumours.filter(regex="rna:"), tumours.subtype
    found["adult"] = pd.get_dummies(adult.drop(columns="income"), dtype=float), adult.income
    found["noisy blobs"] = datasets.make_blobs(300, 30, centers=4, cluster_std=18, random_state=0)
    found["circles"] = datasets.make_circles(300, noise=0.15, factor=0.5, random_state=0)
    options = {
        "cv": RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=0),
        "scoring": "accuracy",
        "n_jobs": 2,
    }
    coder, peer = (
        SparseCovarianceCoder(random_state=0, target_type="labels"),
        LinearDiscriminantAnalysis("lsqr", "auto"),
    )
    for name, table in found.items():
        own = cross_validate(coder, *table, return_estimator=True, **options)
        report(
            name,
            cross_val_score(peer, *table, **options).mean(),
            own["test_score"].mean(),
            cross_val_score(make_pipeline(coder, classifier()), *table, **options).mean(),
            np.median([model.n_iter_ for model in own["estimator"]]),
        )


def order():
    """one pass of the default coder: test accuracy of predict and of the features"""
    for name, ((X, y), test) in {"Banking77": questions(), "cluttered digits": load()}.items():
        shuffled = np.random.default_rng(0).permutation(len(y))
        for way, rows in {"shuffled": shuffled, "sorted": np.argsort(y, kind="stable")}.items():
            coder = SparseCovarianceCoder(random_state=0, target_type="labels")
            stream(coder, X[rows], y[rows], 256, classes=np.unique(y))
            report(f"{name}, {way}", predictions(coder, *test)[0], accuracy(coder, (X, y), test))


if __name__ == "__main__":
    run_sections(__doc__, banking, tables, order)
