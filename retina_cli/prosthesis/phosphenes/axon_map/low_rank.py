"""Factoring a small matrix to a tolerance, several times sooner than a full SVD would."""

import numpy as np

from retina_cli.core.simd import compiled, kernel

Array = np.ndarray


def factorise(matrix: Array, tolerance: float) -> tuple[Array, Array]:
    """`left @ right`, of a low rank, with no column's errors summing to more than `tolerance`.

    `matrix` is left holding those errors.
    """
    rows, columns = matrix.shape
    left, right = np.empty((min(rows, columns), rows)), np.empty((min(rows, columns), columns))
    rank = _deflate(matrix, tolerance, left, right, np.empty(columns))
    return left[:rank].T, right[:rank]


@kernel
def _project(matrix: Array, direction: Array, shares: Array) -> None:
    """Give `direction` a length of one, and set `shares = direction @ matrix`."""
    length = 0.0
    for row in range(len(direction)):
        length += direction[row] * direction[row]
    shares[:] = 0
    for row in range(len(direction)):
        direction[row] = factor = direction[row] / np.sqrt(length)
        for column in range(len(shares)):
            shares[column] += factor * matrix[row, column]


@compiled
def _deflate(matrix: Array, tolerance: float, left: Array, right: Array, errors: Array) -> int:
    rows, columns = matrix.shape
    for rank in range(len(left)):
        errors[:] = 0
        for row in range(rows):
            for column in range(columns):
                errors[column] += abs(matrix[row, column])
        worst = 0
        for column in range(columns):
            worst = column if errors[column] > errors[worst] else worst
        if rank and errors[worst] <= tolerance:
            return rank
        direction, shares = left[rank], right[rank]
        for row in range(rows):
            direction[row] = matrix[row, worst]
        _project(matrix, direction, shares)
        # A step of power iteration turns the worst column into nearly the leading singular vector.
        direction[:] = 0
        for column in range(columns):
            for row in range(rows):
                direction[row] += matrix[row, column] * shares[column]
        _project(matrix, direction, shares)
        for row in range(rows):
            factor = direction[row]
            for column in range(columns):
                matrix[row, column] -= factor * shares[column]
    return len(left)
