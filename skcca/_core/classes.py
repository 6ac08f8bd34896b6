"""Making room for new classes in arrays that have an entry for each class."""

from typing import Any, NamedTuple

from scipy import sparse

from .linalg import Array, Matrix
from .projection import widened
from .rows import Block, Rows


class NewClasses(NamedTuple):
    """The ``places`` of the known classes among ``width``. A new one has been 0 in every row."""

    places: Array
    width: int

    def rows(self, matrix: Matrix) -> Any:
        """Insert zeros in a vector, or rows of zeros in a matrix."""
        if sparse.issparse(matrix):
            return sparse.csr_array(self.columns(sparse.csr_array(matrix.T)).T)
        return widened(matrix, self.places, self.width)

    def columns(self, matrix: Matrix) -> Any:
        """Insert columns of zeros."""
        if not sparse.issparse(matrix):
            return self.rows(matrix.T).T.copy()
        indices = self.places[matrix.indices].astype(matrix.indices.dtype)
        return sparse.csr_array(
            (matrix.data, indices, matrix.indptr), (matrix.shape[0], self.width)
        )

    def square(self, matrix: Matrix) -> Any:
        """Insert both."""
        return self.rows(self.columns(matrix))

    def block(self, block: Block) -> Block:
        """Widen the last view of some rows."""

        def wide(views: tuple[Matrix, ...]) -> tuple[Any, ...]:
            return (*views[:-1], *map(self.columns, views[-1:]))

        return tuple(Rows(wide(rows.views), rows.weights, wide(rows.ends)) for rows in block)
