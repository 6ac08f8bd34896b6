"""The ways in which rows may change places when the views are unrelated."""

from dataclasses import dataclass

import numpy as np

from .._core.linalg import Array

PERMUTE_CHOICES = ("within", "between", "between_same_size")


@dataclass(frozen=True)
class Shuffles:
    """Rows are in ``units`` that move whole, and each unit stays within its ``block``.

    ``centred`` has the groups whose own means are confounds, if there are any.
    """

    units: Array
    blocks: Array
    centred: Array | None = None

    @classmethod
    def of(cls, codes: Array | None, permute: str, n_rows: int) -> "Shuffles":
        """Read the arguments of the test, given each row's group as a number from 0."""
        rows = np.arange(n_rows)
        if codes is None:
            if permute != "within":
                raise ValueError(f"permute={permute!r} moves whole groups, so it needs groups.")
            return cls(rows, 0 * rows)
        sizes = np.bincount(codes)
        if permute == "within":
            if sizes.max() == 1:
                raise ValueError(
                    "Every row has its own group, so groups leaves nothing to permute."
                )
            return cls(rows, codes, codes)
        if permute == "between" and sizes.min() < sizes.max():
            raise ValueError(
                f'permute="between" needs groups of equal size, but these have {sizes.min()} to '
                f'{sizes.max()} rows. Use permute="between_same_size" to exchange each group with '
                "those of its own size, or average the rows of each group."
            )
        if np.bincount(sizes).max() == 1:
            raise ValueError("No two groups have the same size, so there is nothing to permute.")
        return cls(codes, sizes)

    @property
    def moves_groups(self) -> bool:
        """Whether any unit has several rows."""
        return len(self.blocks) < len(self.units)

    def order(self, rng: np.random.Generator) -> Array:
        """Return the row that moves to each place."""
        drawn = rng.permutation(len(self.blocks))
        source = np.empty_like(drawn)
        source[_sorting(self.blocks)] = drawn[_sorting(self.blocks[drawn])]
        order = np.empty_like(self.units)
        order[_sorting(source[self.units])] = _sorting(self.units)
        return order


def _sorting(keys: Array) -> Array:
    return np.argsort(keys, kind="stable")
