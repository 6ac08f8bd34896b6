"""SparseCCA: canonical pairs that use a given number of columns."""

from typing import Any

from .._base.diagnostics import with_warnings
from .._base.estimator import Learned
from .._base.linear import (
    CONFOUNDS,
    EXPECTED_CORRELATIONS,
    SINGULAR_VALUES,
    Y_CONFOUND_WEIGHTS,
    LinearMixin,
    components_or_auto,
)
from .._base.solution import AUTO_COMPONENTS, NO_ESTIMATE, Solution
from .._base.stream import TWO_VIEW_MODELS, StreamingEstimator
from .._core.sufficient_stats import SufficientStatistics
from .._inputs.params import check_count, check_ridge, check_scales, check_seed, fixed_seed
from .._inputs.reading import Schema, check_components, confound_positions
from .solve import MultiviewProblem, solve_pair
from .views import count_table, implied_components, listed_components


class SparseCCA(LinearMixin, StreamingEstimator[MultiviewProblem, SufficientStatistics, Solution]):
    """Canonical ridge analysis with a given number of non-zero weights in each view.

    The search starts from the columns with the strongest partners in the other view, and swaps
    columns by their exact gain, so it allows for correlation within a view. The weights are
    canonical ridge's on the chosen columns. A later component seeks covariance that the earlier
    ones leave, and is as uncorrelated with them as its few columns allow.

    :meth:`partial_fit` and :meth:`merge` give the same model as :meth:`fit`. The model is solved
    when it is read, so :meth:`set_params` can change the counts without the data.

    Parameters
    ----------
    n_components : int or "auto", default=None
        Number of components. None takes it from a list of counts. With single counts it is 1,
        or one fewer than the classes of labels; with no count, as many as the ranks allow.
        ``"auto"`` is as in :class:`CanonicalRidge`, and needs whole views.
    n_nonzero_x, n_nonzero_y : int or sequence of int, default=None
        How many columns of X and of y each component uses, as one count or one a component.
        None is all of them. With all of both, the model is :class:`CanonicalRidge`.
    k1, k2 : float, "auto" or "oas", default="auto"
        Ridges, as in :class:`CanonicalRidge`. Where columns are chosen, both rules grow with the
        number of ways to choose them, and fall with the number of rows.
    scale : {"auto", "range"}, bool or a pair of those, default="auto"
        The ridges' units, as in :class:`CanonicalRidge`. ``"auto"`` is ``"range"`` for an
        ``"auto"`` ridge, which gives rare columns no advantage, and otherwise True.
    n_init : int or "auto", default="auto"
        Number of starts for each component. ``"auto"`` is one a row, from 30 to 300.
    random_state : int, RandomState, Generator or None, default=None
        The search is deterministic, unless the views have over ``1e7 * max(n_init, 300)`` pairs of
        columns. This then seeds a sample of them, and a warning says so. None is a fixed seed.
    confounds : column selector, default=None
        Columns of X to regress out of both views, as in :class:`CanonicalRidge`. Their rows of
        ``x_weights_`` do the subtracting, and are not among the count.
    half_life : float, default=None
        Number of rows after which a row's weight has halved. None never forgets.
    correlation_power : float, default=0.0
        Scores are multiplied by this power of their correlation.
    readout : {"auto", "corrected", "training"}, default="auto"
        How :meth:`predict` and the class probabilities are fitted, as in :class:`CanonicalRidge`.
    target_type : {"auto", "labels", "continuous"}, default="auto"
        How to read a one-column y. ``"labels"`` one-hot codes it, and makes the model a classifier.
        ``"auto"`` codes text, categories and class numbers too, but only for the features.

    Attributes
    ----------
    x_weights_, y_weights_ : ndarray of shape (n_features or n_targets, n_components)
        In the input's units, and exactly 0 for the columns that a component leaves out.
    x_loadings_, y_loadings_ : ndarray of shape (n_features or n_targets, n_components)
        Correlation of each feature, chosen or not, with each of its view's scores.
    canonical_correlations_ : ndarray of shape (n_components,)
        Correlation of each pair of training scores. Choosing columns inflates it.
    expected_correlations_ : ndarray of shape (n_components,)
        As in :class:`CanonicalRidge`, if no columns are left out.
    singular_values_ : ndarray of shape (n_components,)
        The regularised correlation that each component adds to the earlier ones.
    k1_, k2_ : float
        The ridges used.
    confounds_, y_confound_weights_, coef_, intercept_, feature_importances_ : ndarray
        As in :class:`CanonicalRidge`.
    x_mean_, y_mean_ : ndarray
        Column means.
    n_components_, n_samples_seen_, n_features_in_ : int
        Numbers of components, of rows given and of columns of X.
    classes_ : ndarray
        The classes, if y was one-hot coded.
    feature_names_in_, y_feature_names_in_ : ndarray of str
        Column names, for a view that had them.

    See Also
    --------
    MultiviewCCA : The same search for three or more views.
    skcca.stats.selection_frequency : How often each column is chosen again in resamples.

    References
    ----------
    - Vinod (1976), *Canonical ridge and econometrics of joint production*.
    - Chen, Wiesel, Eldar and Hero (2010), *Shrinkage algorithms for MMSE covariance estimation*:
      the OAS formula.

    Examples
    --------
    >>> import numpy as np
    >>> from skcca import SparseCCA
    >>> X, y = np.random.default_rng(0).standard_normal((2, 200, 500))
    >>> y[:, 7] += X[:, 3] - X[:, 40]
    >>> model = SparseCCA(n_nonzero_x=2, n_nonzero_y=1).fit(X, y)
    >>> np.flatnonzero(model.x_weights_).tolist(), np.flatnonzero(model.y_weights_).tolist()
    ([3, 40], [7])
    """

    _merges = TWO_VIEW_MODELS

    def __init__(
        self,
        n_components: int | str | None = None,
        *,
        n_nonzero_x: Any = None,
        n_nonzero_y: Any = None,
        k1: float | str = "auto",
        k2: float | str = "auto",
        scale: Any = "auto",
        n_init: int | str = "auto",
        random_state: Any = None,
        confounds: Any = None,
        half_life: float | None = None,
        correlation_power: float = 0.0,
        readout: str = "auto",
        target_type: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.n_nonzero_x = n_nonzero_x
        self.n_nonzero_y = n_nonzero_y
        self.k1 = k1
        self.k2 = k2
        self.scale = scale
        self.n_init = n_init
        self.random_state = random_state
        self.confounds = confounds
        self.half_life = half_life
        self.correlation_power = correlation_power
        self.readout = readout
        self.target_type = target_type

    singular_values_, expected_correlations_ = SINGULAR_VALUES, EXPECTED_CORRELATIONS
    confounds_, y_confound_weights_ = CONFOUNDS, Y_CONFOUND_WEIGHTS

    def _problem(self, schema: Schema) -> MultiviewProblem:
        given = {"n_nonzero_x": self.n_nonzero_x, "n_nonzero_y": self.n_nonzero_y}
        confounds, counts = confound_positions(self.confounds, schema), None
        count = components_or_auto(self.n_components, schema, len(confounds))
        if any(value is not None for value in given.values()):
            if count == AUTO_COMPONENTS:
                raise ValueError(f"{NO_ESTIMATE}, and give n_components a number.")
            count = check_components(listed_components(count, given), schema, len(confounds))
            count = count or min(implied_components(schema), schema.x.width - len(confounds))
            counts = count_table(count, list(given.values()), schema.widths)
        ridges = check_ridge("k1", self.k1), check_ridge("k2", self.k2)
        return MultiviewProblem(
            n_components=count,
            ridges=ridges,
            scales=check_scales(self.scale, ridges, otherwise=True),
            counts=counts,
            n_init=check_count("n_init", self.n_init, also=("auto",)),
            random_state=check_seed(self.random_state),
            confounds=confounds,
        )

    def _solve(self, problem: MultiviewProblem, learned: Learned[SufficientStatistics]) -> Solution:
        seed = fixed_seed(problem.random_state)
        return with_warnings(solve_pair(learned.state.scatter(), problem, seed))
