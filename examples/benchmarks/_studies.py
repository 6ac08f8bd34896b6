"""Simulated studies with at most one real component, for the benchmark of tests and intervals."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline

from skcca import CanonicalRidge, CanonicalRidgeCV, SparseCCA

#: Each draws the noise of a view. ``scale`` has a value a row, and is the same for both views.
TAILS = {
    "Gaussian": lambda rng, shape, scale: rng.standard_normal(shape),
    "t3": lambda rng, shape, scale: rng.standard_t(3, shape) / 3**0.5,
    "lognormal": lambda rng, shape, scale: (rng.lognormal(size=shape) - 1.65) / 2.16,
    "t3 rows": lambda rng, shape, scale: rng.standard_normal(shape) * scale,
    "one outlier": lambda rng, shape, scale: (
        rng.standard_normal(shape) * np.where(scale == scale.max(), 10, 1)
    ),
}


@dataclass(frozen=True)
class Setting:
    """How the rows are drawn, and which model is fitted.

    The signal adds ``strength`` times a normal loading to each column. Noise has variances that
    span ``spread``, and the principal axes' span ``mixing``. Sites differ in their means and
    scales, and a family shares half its variance.
    """

    rows: int
    widths: tuple
    strength: float
    k: float | str = "auto"
    tails: str = "Gaussian"
    spread: float = 1.0
    classes: tuple = ()
    confounds: int = 0
    sites: int = 0
    family: tuple = ()
    model: str = "ridge"
    mixing: float = 1.0

    @property
    def groups(self):
        if self.family:
            sizes = np.resize(self.family, self.rows)
            return np.repeat(np.arange(self.rows), sizes)[: self.rows]
        return np.arange(self.rows) % self.sites if self.sites else None

    @property
    def grouping(self):
        """The arguments of ``permutation_test``."""
        permute = ("within", "between", "between_same_size")[min(len(self.family), 2)]
        return {"groups": self.groups, "permute": permute}

    def estimator(self):
        confounds = slice(-self.confounds, None) if self.confounds else None
        if self.model == "search":
            grid = self.rows * np.array([0.1, 10, 1000])
            return CanonicalRidgeCV(2, k1s=grid, k2s=grid[:1], cv=3, confounds=confounds)
        if self.model == "sparse":
            return SparseCCA(2, n_nonzero_x=3, n_nonzero_y=3, n_init=5, confounds=confounds)
        ridge = CanonicalRidge(2, k1=self.k, k2=self.k, confounds=confounds)
        return make_pipeline(SelectKBest(k=10), ridge) if self.model == "select" else ridge

    def draw(self, seed, strength, *, fresh=0):
        """Return X and y. ``fresh`` gives that many other rows of the same population instead."""
        fixed, rng = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1 + fresh])
        n = fresh or self.rows
        groups = np.arange(n) if fresh or self.groups is None else self.groups
        scale = np.sqrt(1 / rng.chisquare(3, (n, 1)))
        site_scale = np.exp(rng.normal(0, 0.5, (n, 1)))[groups] if self.sites else 1.0

        def by_family(values):
            if not self.family:
                return values
            return (values + rng.standard_normal(values.shape)[groups]) / 2**0.5

        signal = by_family(rng.standard_normal((n, 1)))
        confounds = rng.standard_normal((n, self.confounds))
        if self.classes:
            labels = np.repeat(
                np.arange(len(self.classes)), np.multiply(self.classes, n).astype(int)
            )
            labels = rng.permutation(labels)
            signal = (labels[:, None] - labels.mean()) / labels.std()
        views = []
        for width in self.widths:
            noise = site_scale * by_family(TAILS[self.tails](rng, (n, width), scale))
            view = noise + strength * signal * fixed.standard_normal(width)
            view += confounds @ fixed.normal(0, 0.5, (self.confounds, width))
            view += 2 * rng.standard_normal((n, width))[groups] if self.sites else 0
            if self.mixing > 1:
                axes = np.linalg.qr(fixed.standard_normal((width, width)))[0]
                view = view * np.geomspace(self.mixing**0.5, 1, width) @ axes
            views.append(view * np.geomspace(self.spread**0.5, 1, width))
        return np.hstack([views[0], confounds]), labels if self.classes else views[1]


NARROW, WIDE, MIXED = (6, 5), (300, 200), (3000, 10)
EVEN, UNEVEN = (1 / 3, 1 / 3, 1 / 3), (0.7, 0.2, 0.1)
SETTINGS = {
    "narrow": Setting(100, NARROW, 0.6, 0.0),
    "narrow, 20 and 20 columns": Setting(100, (20, 20), 0.6, 0.0),
    "narrow, default ridges": Setting(100, NARROW, 0.6),
    "correlated columns, default ridges": Setting(100, (20, 20), 0.6, mixing=1e4),
    "wide": Setting(60, WIDE, 0.25),
    "wide, PLS, unequal columns": Setting(60, WIDE, 0.3, np.inf, spread=100),
    "wide and narrow": Setting(64, MIXED, 0.4),
    "wide and narrow, small ridge": Setting(64, (1000, 10), 0.8, 10.0, spread=100),
    "labels, narrow": Setting(90, (6,), 0.3, 0.0, classes=EVEN),
    "labels, wide, uneven classes": Setting(60, (500,), 0.15, classes=UNEVEN),
    "t3 cells, narrow": Setting(100, NARROW, 0.6, 0.0, "t3"),
    "lognormal cells, narrow": Setting(100, NARROW, 0.6, 0.0, "lognormal"),
    "lognormal cells, wide": Setting(60, WIDE, 0.3, tails="lognormal"),
    "t3 rows, narrow": Setting(100, NARROW, 0.6, 0.0, "t3 rows"),
    "t3 rows, wide": Setting(60, WIDE, 0.3, tails="t3 rows"),
    "one outlier, wide and narrow": Setting(64, (500, 10), 0.6, tails="one outlier"),
    "15 confounds, narrow": Setting(60, NARROW, 0.8, 0.0, confounds=15),
    "15 confounds, wide": Setting(60, WIDE, 0.3, confounds=15),
    "15 confounds, t3 cells": Setting(60, NARROW, 0.8, 0.0, "t3", confounds=15),
    "15 confounds, t3 rows, wide": Setting(60, WIDE, 0.4, tails="t3 rows", confounds=15),
    "5 sites, narrow": Setting(100, NARROW, 0.7, 0.0, sites=5),
    "5 sites, wide": Setting(60, WIDE, 0.35, sites=5),
    "5 sites, t3 rows, wide": Setting(60, WIDE, 0.35, tails="t3 rows", sites=5),
    "4 sites, 15 confounds, narrow": Setting(60, NARROW, 1.0, 0.0, confounds=15, sites=4),
    "4 sites, 15 confounds, wide": Setting(60, WIDE, 0.4, confounds=15, sites=4),
    "30 pairs, 3 confounds, wide": Setting(60, WIDE, 0.5, confounds=3, sites=30),
    "families, narrow": Setting(120, NARROW, 0.7, 0.0, family=(3,)),
    "families, wide": Setting(60, WIDE, 0.4, family=(3,)),
    "families, 15 confounds, narrow": Setting(60, NARROW, 1.2, 0.0, confounds=15, family=(3,)),
    "families, 15 confounds, wide": Setting(60, WIDE, 0.6, confounds=15, family=(3,)),
    "uneven families, 3 confounds, wide": Setting(60, WIDE, 0.5, confounds=3, family=(1, 2, 3)),
    "SelectKBest, labels": Setting(60, (500,), 0.3, classes=EVEN, model="select"),
    "ridge search, 3 confounds": Setting(60, (100, 10), 0.5, confounds=3, model="search"),
}
_sparse = partial(Setting, 60, strength=0.8, model="sparse")
SPARSE_SETTINGS = {
    "plain": _sparse((100, 50)),
    "t3 rows": _sparse((100, 50), tails="t3 rows"),
    "labels": _sparse((100,), classes=UNEVEN),
    "4 sites, 5 confounds": _sparse((100, 50), confounds=5, sites=4),
    "families": _sparse((100, 50), family=(3,)),
}
