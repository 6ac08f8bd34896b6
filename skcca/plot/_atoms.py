"""A display of components as images."""

from dataclasses import dataclass
from math import ceil, isqrt, prod
from typing import Any, Self

import numpy as np

from .._core.linalg import Array, reciprocal
from .._inputs.params import check_choice, check_count
from .._inspection import final_step
from ._display import Display, attribute, view_name


@dataclass(eq=False)
class AtomsDisplay(Display):
    """A model's atoms or weights as a mosaic of images, each scaled to its own extreme.

    Parameters
    ----------
    images : ndarray of shape (n_atoms, height, width) or (n_atoms, height, width, 3)
        The atoms. Without colour, red is positive and blue negative.
    n_columns : int, default=None
        Images a row. None makes the mosaic about square.
    """

    images: Array
    n_columns: int | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        image_shape: tuple[int, ...] | None = None,
        *,
        view: str = "X",
        n_atoms: int | None = 64,
        n_columns: int | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw the first ``n_atoms`` components of ``view``, or else its CCA weights.

        ``image_shape`` may be left out for square images.
        """
        check_choice("view", view := view_name(view), ("X", "y"))
        side = view.lower()
        check_count("n_atoms", n_atoms, also=(None,))
        check_count("n_columns", n_columns, also=(None,))
        if hasattr(type(final_step(estimator)[0]), "x_components_"):
            atoms = attribute(estimator, f"{side}_components_")[:n_atoms]
        else:
            atoms = attribute(estimator, f"{side}_weights_").T[:n_atoms]
        shape = (isqrt(atoms.shape[1]),) * 2 if image_shape is None else tuple(image_shape)
        if prod(shape) != atoms.shape[1] or len(shape) < 2 or shape[2:] not in ((), (3,)):
            raise ValueError(
                f"image_shape must be (height, width) or (height, width, 3) with {atoms.shape[1]} "
                f"values in all; got {image_shape}."
            )
        return cls(atoms.reshape(-1, *shape), n_columns).plot(ax)

    def _draw(self, ax: Any) -> None:
        count, height, width, *colour = self.images.shape
        n_columns = self.n_columns or ceil(count**0.5)
        size = ceil(count / n_columns) * (height + 1) - 1, n_columns * (width + 1) - 1
        mosaic = np.full((*size, *colour), 1.0 if colour else np.nan)
        for position, image in enumerate(self.images):
            top, left = position // n_columns * (height + 1), position % n_columns * (width + 1)
            scaled = 0.5 + image / 2 * reciprocal(abs(image).max())
            mosaic[top : top + height, left : left + width] = scaled
        ax.imshow(mosaic, cmap="coolwarm", vmin=0, vmax=1, interpolation="nearest")
        ax.set(xticks=[], yticks=[], frame_on=False)
