import numpy as np
import pytest
from scipy import sparse

from dualbench.solvers.convexity import is_positive_definite, is_positive_semidefinite


def classify_matrix(M):
    return is_positive_semidefinite(M), is_positive_definite(M)


@pytest.mark.parametrize("convert", [np.array, sparse.csc_matrix, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize(
    ("M", "expected"),
    [
        ([[2, 1], [1, 2]], (True, True)),
        ([[1e-12, 0], [0, 1e12]], (True, True)),
        ([[0, 0], [0, 0]], (True, False)),
        ([[1, 0], [0, 0]], (True, False)),
        ([[0.01, 0.02, 0.03], [0.02, 0.04, 0.06], [0.03, 0.06, 0.09]], (True, False)),
        ([[2, 0], [0, -2e-14]], (False, False)),
        ([[1, 1e-9], [1e-9, 0]], (False, False)),
        ([[1, 1], [1, 1 - 1e-8]], (False, False)),
        (np.zeros((0, 0)), (True, True)),
    ],
)
def test_small_matrices(M, expected, convert):
    assert classify_matrix(convert(np.array(M))) == expected


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    ("shift", "expected"), [(1e-6, (True, True)), (0, (True, False)), (-1e-6, (False, False))]
)
def test_a_long_chain_under_any_scaling(order, shift, expected):
    differences = np.diff(np.eye(400), order, axis=0)
    scales = 10.0 ** np.random.default_rng(0).integers(-6, 7, 400)
    M = (differences.T @ differences + shift * np.eye(400)) * np.outer(scales, scales)
    assert classify_matrix(M) == classify_matrix(sparse.csc_matrix(M)) == expected
