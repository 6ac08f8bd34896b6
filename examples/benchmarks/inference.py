"""Error rates and power of the tests, and coverage of the intervals, in simulation."""

import os
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from _common import compare_times, report, run_sections
from _studies import EVEN, NARROW, SETTINGS, SPARSE_SETTINGS, WIDE, Setting
from joblib import Parallel, delayed
from scipy.signal import lfilter
from sklearn.impute import KNNImputer

from skcca import CanonicalRidge, MultiviewCCA
from skcca.stats import bootstrap, permutation_test, significance_test

RUNS = 400


def runs(function, *arguments, count=RUNS):
    return np.array(Parallel(-1)(delayed(function)(*arguments, seed) for seed in range(count)))


def rejections(test, setting, seed):
    """Return a false first component, a false second one, a true first one, and any warning."""
    found, warned = [], []
    for strength in (0.0, setting.strength):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found.append(test(setting, *setting.draw(seed, strength), seed) <= 0.05)
        warned.append(bool(caught))
    false = found[0][0], found[1][:2].all()
    return *false, found[1][0], *(f and not w for f, w in zip(false, warned, strict=True))


def rates(test, settings, count=RUNS):
    report("", "false 1st", "false 2nd", "power", "silent 1st", "silent 2nd")
    for name, setting in settings.items():
        report(name, *100 * runs(rejections, test, setting, count=count).mean(axis=0))


def by_permutation(setting, X, y, seed):
    count = 39 if setting.model == "ridge" else 19
    return permutation_test(setting.estimator(), X, y, count, seed, **setting.grouping).p_value


def by_wilks(setting, X, y, seed):
    return significance_test(X, y, confounds=setting.estimator().confounds).p_value


def permutation():
    """percent of runs that reject at 5%; silent: falsely, and with no warning"""
    rates(by_permutation, SETTINGS)


def sparse():
    """the same for SparseCCA, in fewer runs"""
    rates(by_permutation, SPARSE_SETTINGS, count=100)


def classical():
    """the same for Wilks' test, which takes no groups and refuses wide views"""
    rates(by_wilks, {n: s for n, s in SETTINGS.items() if s.k == 0 and s.groups is None})


#: For each study of three views: their widths, the signal in each column, and what else it has.
THREE_VIEWS = {
    "narrow": ((6, 5, 4), 0.5, {}),
    "wide": ((300, 200, 100), 0.25, {}),
    "sparse weights": ((60, 40, 30), 0.7, {"n_nonzero": 3, "n_init": 5}),
    "10 confounds": ((100, 50, 5), 0.5, {"confounds": slice(155, None)}),
    "a quarter of the assays missing": ((100, 50, 20), 0.5, {"imputer": KNNImputer()}),
}


def third_view_is_found(widths, strength, settings, is_related, seed):
    """Test a view of 60 rows beside two related ones."""
    rng, ends = np.random.default_rng(seed), np.cumsum(widths)
    views = {name: slice(end - w, end) for name, end, w in zip("abc", ends, widths, strict=True)}
    signals = rng.standard_normal((60, 2))[:, np.repeat([0, 0, 1 - is_related], widths)]
    X = strength * signals * rng.standard_normal(ends[-1]) + rng.standard_normal(signals.shape)
    if "confounds" in settings:
        confounds = rng.standard_normal((60, 10))
        X = np.hstack([X + confounds @ rng.normal(0, 0.5, (10, ends[-1])), confounds])
    if "imputer" in settings:
        lost = rng.random((60, 3)) < 0.25
        X[np.repeat(lost & ~lost.all(axis=1, keepdims=True), widths, axis=1)] = np.nan
    model = MultiviewCCA(1, views=views, **settings)
    with warnings.catch_warnings(action="ignore"):
        return permutation_test(model, X, None, 19, seed).view_p_value["c"][0] <= 0.05


def views():
    """percent of runs in which a third view is found, if it is unrelated and if it is related"""
    report("", "false", "power")
    for name, study in THREE_VIEWS.items():
        false, true = (runs(third_view_is_found, *study, r, count=RUNS // 4**r) for r in (0, 1))
        report(name, 100 * false.mean(), 100 * true.mean())


def found_beside_a_stranger(widths, strength, private, seed):
    """Tell whether c is found to follow a: among three views, and by the two-view test.

    The view b shares nothing with c, and perhaps a ``private`` factor with a.
    """
    rng, ends = np.random.default_rng(seed), np.cumsum(widths)
    views = {name: slice(end - w, end) for name, end, w in zip("abc", ends, widths, strict=True)}
    sizes = np.repeat([[strength, 0, strength], [private, private, 0]], widths, axis=1)
    X = rng.standard_normal((60, 2)) @ (sizes * rng.standard_normal(sizes.shape))
    X += rng.standard_normal(X.shape)
    with warnings.catch_warnings(action="ignore"):
        among = permutation_test(MultiviewCCA(1, views=views), X, None, 19, seed).view_p_value["c"]
        alone = permutation_test(CanonicalRidge(1), X[:, views["a"]], X[:, views["c"]], 19, seed)
    return among[0] <= 0.05, alone.p_value[0] <= 0.05


def dilution():
    """percent of runs in which a view's relation to just one other is found"""
    report("", "3 views", "2 views")
    for study in (((100, 100, 20), 0.3, 0), ((20, 20, 20), 0.4, 0), ((50, 50, 20), 0.4, 1)):
        report(f"{study}", *100 * runs(found_beside_a_stranger, *study, count=200).mean(axis=0))


def outcomes(test):
    """Tell whether a test rejects, and whether it refuses."""
    try:
        return test().p_value[0] <= 0.05, False
    except ValueError:
        return False, True


def series_are_found(design, seed):
    """Return the outcomes of shifts and of the default test, in AR(1) series."""
    memory, strength = design
    noise = np.random.default_rng(seed).standard_normal((700, 9))
    series = lfilter([1], [1, -memory], noise, axis=0)[100:]
    X, y = np.hsplit(series[:, 1:] + strength * series[:, :1], 2)
    test = partial(permutation_test, CanonicalRidge(1), X, y, 39, seed)
    with warnings.catch_warnings(action="ignore"):
        return *outcomes(partial(test, permute="circular")), *outcomes(test)


def series():
    """percent of runs that reject, and that are refused, for 600 rows"""
    report("", "circular", "refused", "default", "refused")
    for memory, strength in ((0.0, 0.0), (0.9, 0.0), (1.0, 0.0), (0.9, 0.7)):
        found = runs(series_are_found, (memory, strength)).mean(axis=0)
        report(f"autocorrelation {memory}, signal {strength}", *100 * found)


INTERVALS = {
    "narrow": Setting(100, NARROW, 0.6, 0.0),
    "narrow, 400 rows": Setting(400, NARROW, 0.6, 0.0),
    "narrow, t3 cells": Setting(100, NARROW, 0.6, 0.0, "t3"),
    "20 and 20 columns": Setting(100, (20, 20), 0.5, 0.0),
    "wide, weak": Setting(60, WIDE, 0.2),
    "wide, strong": Setting(60, WIDE, 0.4),
    "wide and narrow": Setting(40, (120, 21), 0.4, 40.0),
    "15 confounds": Setting(60, NARROW, 0.8, 0.0, confounds=15),
    "families": Setting(120, NARROW, 0.7, 0.0, family=(3,)),
    "SelectKBest, labels": Setting(60, (500,), 0.3, classes=EVEN, model="select"),
}


def covered(setting, seed):
    """Each run has a real component and a null one, or two null ones if its seed is odd."""
    strength = setting.strength * (seed % 2 == 0)
    X, y = setting.draw(seed, strength)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = setting.estimator().fit(X, y)
        _, low, high = bootstrap(model, X, y, 99, seed, groups=setting.groups).correlations
    X, y = setting.draw(seed, strength, fresh=3000)
    if setting.model == "select":
        model, X = model[-1], model[0].transform(X)
    true = np.diag(np.corrcoef(*model.transform(X, y), rowvar=False), 2)
    return *((low <= true) & (true <= high)), high[0] - low[0]


def correlations():
    """percent of 95% intervals that hold the correlation on new rows; the real one's length"""
    report("", "real", "null 2nd", "noise", "length")
    for name, setting in INTERVALS.items():
        found = runs(covered, setting, count=200)
        signal, noise = found[::2].mean(axis=0), found[1::2].mean(axis=0)
        report(name, *100 * signal[:2], 100 * noise[0], signal[2])


def loadings_covered(n_rows, seed):
    rng, weights = np.random.default_rng(seed), [np.linspace(1, 0, width) for width in NARROW]
    signal = rng.standard_normal((n_rows, 1))
    X, y = (signal * w + rng.standard_normal((n_rows, len(w))) for w in weights)
    result = bootstrap(CanonicalRidge(1, k1=0, k2=0), X, y, 199, seed)
    truths = (w * np.sqrt((1 + 1 / (w @ w)) / (1 + w**2)) for w in weights)
    pairs = zip((result.x_loadings, result.y_loadings), truths, strict=True)
    return [np.mean((true >= low.T) & (true <= high.T)) for (_, low, high), true in pairs]


def loadings():
    """percent of 95% intervals that hold the true loading, with 6 and 5 columns"""
    report("", "X", "y")
    for n_rows in (100, 400):
        report(f"{n_rows} rows", *100 * runs(loadings_covered, n_rows, count=200).mean(axis=0))


def speed():
    """three components of the tumours' mRNA and miRNA"""
    table = pd.read_csv(Path(os.environ["SKCCA_DATA"]) / "breast_tcga.csv.gz")
    X, y = table.filter(like="mrna:"), table.filter(like="mirna:")
    model = CanonicalRidge(3)
    warnings.filterwarnings("ignore", "The high training correlations")
    compare_times({
        "99 resamples of arrays": lambda: bootstrap(model, X.to_numpy(), y.to_numpy(), 99, 0),
        "99 resamples of data frames": lambda: bootstrap(model, X, y, 99, 0),
        "999 permutations": lambda: permutation_test(model, X, y, 999, 0),
    }, repeats=3)  # fmt: skip


if __name__ == "__main__":
    run_sections(
        __doc__,
        permutation,
        sparse,
        views,
        dilution,
        series,
        classical,
        correlations,
        loadings,
        speed,
    )
