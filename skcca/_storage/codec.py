"""Pickles hold a format version, the parameters, and the records as arrays and built-in types.

``RECORDS`` is the format. A field can be renamed by editing its entry. Any other change to an
entry, or to a field's meaning, needs a new ``FORMAT_VERSION`` and a migration.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._core.centered import Centered
from .._core.column_stats import ColumnStats, SampleCount
from .._core.moments import Moments, SparseMoments
from .._core.outliers import ClipBounds
from .._core.projection import Projection
from .._core.rows import Rows
from .._core.running_stats import RobustScale, RunningStats
from .._core.scatter.spectrum import Spectrum
from .._core.sufficient_stats import SufficientStatistics
from .._core.warn import silence
from .._inputs.arrays import Layout
from .._inputs.columns import Partition
from .._inputs.reading import Schema
from .._inputs.targets import Target
from .._models.alignment import Alignment
from .._models.coder import CodeReadout, CodeRegression, CoderModel, Encoder
from .._models.lda import Discriminant
from .._models.linear import Confounds, LinearModel, LinearReadout
from .._models.multiview import MultiviewModel, StackedReadout
from .._models.probabilistic import GaussianModel, Marginal
from .._models.protocol import Lazy
from .._models.readout import LeftOutFit, Stack
from .._solvers.coding.covariance import CovarianceSketch, LowRankNoise
from .._solvers.coding.dictionary import CodeMoments, Dictionary
from .._solvers.coding.gradient import GradientFactors
from .._solvers.coding.linear import HeldOutScores, LinearMoments
from .._solvers.coding.online import OnlineAverages
from .._solvers.coding.readout import CodingSolution
from .._solvers.coding.replay import ReplayBuffer
from .._solvers.coding.state import CodingSettings, CodingState
from .._solvers.deep import DeepReadout, DeepState, NetworkSettings, NetworkSnapshot
from .._solvers.multiview.solution import MultiviewSolution
from .._solvers.ridge.cv import RidgeSearch
from .._solvers.ridge.dispatch import RidgeProblem
from .._solvers.ridge.probabilistic import GaussianSolution
from .._solvers.ridge.solution import RidgeSolution
from .._solvers.solution import ViewSolution
from .._solvers.stochastic.averaging import Average, AveragedView
from .._solvers.stochastic.batch import StochasticSettings
from .._solvers.stochastic.metric import FullMetric, LowRankMetric
from .._solvers.stochastic.preconditioned import Sketch
from .._solvers.stochastic.rsg import RsgFactors, RsgState
from .._solvers.stochastic.step import SketchView
from .._solvers.stochastic.subspace import Directions, Subspace
from .._solvers.stochastic.training import StochasticState, StreamSolution
from .._solvers.stochastic.validation import ProgressiveValidation
from .._solvers.stream import Stream
from .._version import __version__
from . import solution_3, version_1, version_2, version_3
from .learned import Learned
from .plain import Plain, record, rewrite
from .readout_3 import LeftOutMoments, ViewsReadout3

FORMAT_VERSION = 4
#: Each takes a stored model from its version to the next.
MIGRATIONS = {1: version_1.migrate, 2: version_2.migrate, 3: version_3.migrate}


class Entry(NamedTuple):
    """A record's class, and the field that each stored key stands for."""

    cls: type
    fields: dict[str, str]


def _entry(cls: type, keys: str, **renamed: str) -> Entry:
    """List the ``keys`` that are named as their fields are, and then give key=field for others."""
    return Entry(cls, {key: key for key in keys.split()} | renamed)


_SOLUTION = "views correlations singular_values regressions rank confounds corrected"
_RIDGE_SOLUTION = (
    f"{_SOLUTION} samples ridges solver residuals n_iter converged by_chance unresolved expected"
)
RECORDS = {
    "model": _entry(Learned, "schema n_rows fixed state compact is_checkpoint"),
    # How the inputs are read.
    "schema": _entry(Schema, "x y confounds partition imputer is_format_2"),
    "layout": _entry(Layout, "width labels"),
    "target": _entry(Target, "layout is_vector classes predicts"),
    "partition": _entry(Partition, "names columns"),
    # Statistics of rows.
    "rows": _entry(Rows, "views weights ends"),
    "tally": _entry(SampleCount, "n_rows weight typical_weight are_counts"),
    "columns": _entry(ColumnStats, "mean variance peak extremes"),
    "fences": _entry(ClipBounds, "columns centres reach worst counts"),
    "gauge": _entry(RobustScale, "deviation", fences="bounds"),
    "running stats": _entry(RunningStats, "samples columns scales"),
    "moments": _entry(Moments, "mean scatter extremes product_eps", tally="samples"),
    "sparse moments": _entry(
        SparseMoments, "origins offsets blocks supports extremes", tally="samples"
    ),
    "summary": _entry(
        SufficientStatistics,
        "widths half_life moments pending review_bytes input_eps single measured",
    ),
    # Models.
    "projection": _entry(Projection, "mean weights columns mixing"),
    "alignment": _entry(Alignment, "origins agreement", turn="rotation"),
    "discriminant": _entry(Discriminant, "slopes intercept"),
    "confounds": _entry(Confounds, "columns y_weights"),
    "compact pair": _entry(
        LinearModel, "projections correlations confounds y_slopes discriminant alignment"
    ),
    "spectrum": _entry(Spectrum, "values unit basis rows"),
    "marginal": _entry(Marginal, "mean spectrum ridge size total directions image"),
    "compact gaussian": _entry(
        GaussianModel,
        "projections correlations confounds y_slopes discriminant alignment marginals rho",
    ),
    "joint maps": _entry(
        MultiviewModel,
        "projections first_columns confounds confound_weights mixes gram y_cross alignment "
        "left_out",
        tally="samples",
    ),
    "linear readout": _entry(LinearReadout, "y_slopes discriminant"),
    "left-out fit": _entry(LeftOutFit, "slopes left_out unpaired odds"),
    "stack": _entry(Stack, "fits gram cross samples"),
    "stacked readout": _entry(StackedReadout, "projections needs stack temperature"),
    "views readout 3": _entry(ViewsReadout3, "projections moments"),
    "left-out moments": _entry(
        LeftOutMoments, "covariance cross penalty odds y_unit y_variances n_components samples"
    ),
    "encoder": _entry(Encoder, "filters gram positive alpha", fences="bounds"),
    "code regression": _entry(CodeRegression, "code_mean slopes y_mean variance"),
    "code classifier": _entry(CodeReadout, "linear coded intercept"),
    "compact coder": _entry(CoderModel, "encoder regression classifier regressor means alignment"),
    # Solutions of the exact estimators.
    "view solution": _entry(ViewSolution, "mean std weights covariance penalty columns"),
    "ridge solution": _entry(RidgeSolution, _RIDGE_SOLUTION),
    "gaussian solution": _entry(GaussianSolution, f"{_RIDGE_SOLUTION} marginals canonical"),
    "centred rows": _entry(Centered, "data offset"),
    "multiview solution": _entry(
        MultiviewSolution, "views maps crosses eigenvalues ridges corrected"
    ),
    # CanonicalRidgeCV.
    "ridge problem": _entry(
        RidgeProblem, "n_components ridges scales confounds solver tol max_iter"
    ),
    "ridge search": _entry(
        RidgeSearch, "problem candidates fold_scores scores seconds", summary="statistics"
    ),
    # The stochastic solvers, which share the first record with the coder and DeepCCA.
    "stream": _entry(Stream, "settings state pending history solution"),
    "stochastic settings": _entry(
        StochasticSettings,
        "solver n_components ridges scales half_life step_size batch_size growing_blocks seed "
        "metric_rank drop_outliers share",
    ),
    "stream state": _entry(StochasticState, "statistics iterates validation n_outliers"),
    "validation": _entry(ProgressiveValidation, "sums position design_effect"),
    "sketch": _entry(Sketch, "views values noise continuous share"),
    "subspace": _entry(Subspace, "directions covariance weights continuous share expected age"),
    "directions": _entry(Directions, "principal moving unit unexplained"),
    "sketch view": _entry(SketchView, "columns weights covariance penalty metric"),
    "full metric": _entry(FullMetric, "covariance whitener age"),
    "low-rank metric": _entry(LowRankMetric, "factor"),
    "rsg state": _entry(RsgState, "factors average"),
    "rsg factors": _entry(RsgFactors, "frame gram rotation"),
    "average": _entry(Average, "views gram"),
    "averaged view": _entry(AveragedView, "weights covariance lengths"),
    "solution": _entry(
        StreamSolution,
        f"{_SOLUTION} ridges n_outliers warning",
        tally="samples",
    ),
    # The coder.
    "coding settings": _entry(
        CodingSettings,
        "solver n_atoms alpha transform_alpha ridges positive noise scale step_size "
        "batch_size label_contrast predicts seed",
    ),
    "coding state": _entry(
        CodingState,
        "stats n_steps dictionary solver_state readout forms auto_shares labelled linear",
        use="usage",
        served="has_atoms",
        sample="replay",
        trials="held_out",
    ),
    "covariance sketch": _entry(CovarianceSketch, "diagonal image basis"),
    "low-rank noise": _entry(LowRankNoise, "unique factor"),
    "dictionary": _entry(Dictionary, "atoms noises filters"),
    "code moments": _entry(CodeMoments, "square products"),
    "online averages": _entry(OnlineAverages, "codes squares contrast"),
    "gradient factors": _entry(GradientFactors, "roots code_covariance"),
    "class sample": _entry(ReplayBuffer, "rows labels keys"),
    "class moments": _entry(LinearMoments, "means covariance cross", tally="samples"),
    "trials": _entry(HeldOutScores, "linear coded targets weights"),
    "coding solution": _entry(
        CodingSolution, "stats dictionary moments usage coder", class_weights="weights"
    ),
    # DeepCCA.
    "network settings": _entry(
        NetworkSettings,
        "n_components widths layer_sizes scale learning_rate batch_size shares_weights seed",
        is_gauged="clips",
    ),
    "deep state": _entry(DeepState, "stats snapshot recent readout"),
    "network snapshot": _entry(NetworkSnapshot, "tensors adam n_steps"),
    "deep readout": _entry(DeepReadout, "moments products view_means"),
}
_TAGS = {entry.cls: tag for tag, entry in RECORDS.items()}


def dump(attributes: dict[str, Any], learned: Learned[Any] | None, solution: Any) -> Plain:
    """Return what an estimator's pickle holds."""
    versions = {"format_version": FORMAT_VERSION, "skcca_version": __version__}
    return versions | {
        "attributes": attributes,
        "model": encode(learned),
        "solution": encode(solution),
    }


def load(cls: type, stored: Plain) -> tuple[dict[str, Any], Learned[Any] | None, Any]:
    """Return a pickle's attributes, what it had learned, and any solution.

    Newer arguments get their defaults.
    """
    version, model = stored.get("format_version"), stored.get("model")
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise ValueError(
            f"This {cls.__name__} was stored in format version {version}, and skcca {__version__} "
            f"reads versions up to {FORMAT_VERSION}. Upgrade skcca to "
            f"{stored.get('skcca_version', 'the latest release')} to load it."
        )
    for old in range(version, FORMAT_VERSION):
        model = model and MIGRATIONS[old](model)
    parameters = inspect.signature(cls).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    attributes = stored["attributes"]
    if version < 3:
        attributes = version_2.migrate_parameters(attributes, defaults)
    if version < 4:
        attributes = version_3.migrate_parameters(attributes, model)
    return defaults | attributes, *rewrite((model, stored.get("solution")), _DECODERS)


def stored_solution(estimator: Any, stored: Plain, solution: Any) -> Any:
    """Return the solution that an estimator which has just been loaded is to serve, if any."""
    if stored["format_version"] >= 4:
        return solution
    with silence(), suppress(ValueError, TypeError):  # too few rows, or parameters that are wrong
        return solution_3.solve(estimator, estimator._learned)
    return None


def encode(value: Any) -> Any:
    """Turn a tree of records into dicts, tuples, arrays and scalars."""
    if tag := _TAGS.get(type(value)):
        keys = RECORDS[tag].fields.items()
        return record(tag, **{key: encode(getattr(value, name)) for key, name in keys})
    if isinstance(value, Lazy):
        return record("lazy", value=encode(value.get()))
    if sparse.issparse(value):
        arrays = value.data, value.indices, value.indptr
        return record("csr", arrays=arrays, shape=tuple(map(int, value.shape)))
    if isinstance(value, tuple):
        return tuple(map(encode, value))
    return value.item() if isinstance(value, np.generic) else value


def _decode(stored: Plain) -> Any:
    cls, keys = RECORDS[stored["record"]]
    return cls(**{name: stored[key] for key, name in keys.items()})


_DECODERS: dict[str, Callable[[Plain], Any]] = {
    **dict.fromkeys(RECORDS, _decode),
    "lazy": lambda stored: Lazy.of(stored["value"]),
    "csr": lambda stored: sparse.csr_array(stored["arrays"], shape=stored["shape"]),
}
