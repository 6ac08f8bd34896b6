"""What the estimators that choose columns share."""

from copy import deepcopy
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from .._core.warn import warn
from .._inputs.params import check_count, draw_seed
from .._inputs.reading import Schema
from .._solvers.multiview.criterion import Components


class SelectionMixin:
    """The parameters of the search for columns."""

    n_init: int | str
    random_state: Any

    def _check_search(self) -> None:
        check_count("n_init", self.n_init, also=("auto",))
        if self.random_state is not None:
            self._seed()

    def _seed(self) -> int:
        """Return the same seed each time, so that reading a model cannot change it."""
        return 0 if self.random_state is None else draw_seed(deepcopy(self.random_state))


def implied_components(schema: Schema) -> int:
    """Return how many components a search finds if nothing says: enough to part the classes."""
    return 1 if schema.y.classes is None else max(schema.y.width - 1, 1)


def warn_of_search(found: Components, ridges: str) -> None:
    """Warn if the chosen columns may be luck, or may not be the best."""
    if found.rare:
        warn(
            "A component rests on columns that are 0 in all but a few rows. Such columns correlate "
            f"by chance. Use scale=False and 'auto' for {ridges}, or drop them first, as min_df "
            "does."
        )
    if found.forced:
        warn(
            "The views have too many columns to choose from for the number of rows, so "
            "correlations near 1 are forced whatever the data. Keep fewer columns, raise "
            f"{ridges}, give more rows, or judge the model on held-out rows alone."
        )
    if found.sampled:
        warn(
            "The views are so wide that the search started from a sample of their pairs of "
            "columns, and may have missed a signal in a few. Raise n_init above 300, which pays "
            "for 10 million pairs a start, or filter the columns first.",
            ConvergenceWarning,
        )
