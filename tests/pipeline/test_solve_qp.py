import numpy as np
import pytest
from scipy import sparse

from dualbench.errors import DualbenchError
from dualbench.pipeline.solve_qp import solve_qp

INF = np.inf
# At the optimum x = (0.3, 0.7), the sum and the cap on x₂ hold.
DEMO = {"P": [[4, 1], [1, 2]], "q": [1, 1], "A": [[1, 1], [1, 0], [0, 1]], "l": [1, 0, 0], "u": [1, 0.7, 0.7]}


def to_unsorted_csc(M):
    """CSC with each entry stored as two halves, in descending order."""
    M = sparse.csc_matrix(M, dtype=float)
    order = np.concatenate([np.arange(a, b)[::-1] for a, b in zip(M.indptr, M.indptr[1:], strict=False)])
    return sparse.csc_matrix((M.data[order].repeat(2) / 2, M.indices[order].repeat(2), 2 * M.indptr), M.shape)


def to_int64_csc(M):
    M = sparse.csc_matrix(M, dtype=float)
    M.indices, M.indptr = M.indices.astype(np.int64), M.indptr.astype(np.int64)
    return M


FORMS = [
    list,
    np.array,
    np.float32,
    sparse.csc_matrix,
    sparse.csr_array,
    sparse.lil_matrix,
    to_unsorted_csc,
    to_int64_csc,
]


@pytest.mark.parametrize("solver", ["auto", "osqp", "piqp"])
@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_matrix_gives_the_answer_in_osqps_signs(form, solver):
    result = solve_qp(**DEMO | {"P": form(DEMO["P"]), "A": form(DEMO["A"])}, solver=solver)
    assert result.status == "optimal" and solver in ("auto", result.solver)
    assert [result.objective, *result.x, *result.y] == pytest.approx(
        [1.88, 0.3, 0.7, -2.9, 0, 0.2], abs=1e-14
    )


@pytest.mark.parametrize("solver", ["osqp", "piqp"])
@pytest.mark.parametrize("form", [to_unsorted_csc, sparse.csc_matrix])
@pytest.mark.parametrize("n", [3, 300])
def test_the_callers_arrays_are_never_written(n, form, solver):
    P, A = form(np.eye(n) * 3 + np.eye(n, k=1) + np.eye(n, k=-1)), form(np.eye(n) - np.eye(n, k=1))
    q, l, u = np.cos(np.arange(n)), np.zeros(n), np.full(n, 1e30)
    arrays = [q, l, u, *(getattr(M, part) for M in (P, A) for part in ("data", "indices", "indptr"))]
    before = [array.copy() for array in arrays]
    assert solve_qp(P, q, A, l, u, solver=solver).status == "optimal"
    assert all(np.array_equal(*pair) for pair in zip(arrays, before, strict=True))
    assert P.data is arrays[3] and A.data is arrays[6]


def test_optional_arguments_may_be_omitted():
    assert solve_qp([[2]], [-2]).x.tolist() == [1]
    assert solve_qp(None, [1, -1], np.eye(2), 0, 3).x.tolist() == [0, 3]
    assert solve_qp(None, [[1], [1]], np.eye(2), l=[2, 3]).objective == 5
    assert solve_qp(None, [-1], [[1]], [0], [1e30]).status == "unbounded"
    assert solve_qp([[2]], [-2], [], [], []).objective == -1
    assert solve_qp(np.zeros((0, 0)), []).objective == 0


def test_data_at_the_ends_of_the_range_give_a_status():
    assert solve_qp([[1]], [0], [[1e300]], [1e-300]).status in ("optimal", "inaccurate")


def test_rounding_between_the_triangles_is_accepted():
    assert solve_qp([[2, 0.1 + 0.2], [0.3, 2]], [-2.3, -2.3]).x == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"P": [[4, 1], [0, 2]]}, "triangular"),
        ({"P": sparse.csc_matrix([[4.0, 0], [1, 2]])}, "triangular"),
        ({"P": [[4, 1], [2, 2]]}, "not symmetric"),
        ({"P": [[1, 0], [0, -1e-9]]}, "not convex"),
        ({"P": [[1, 2], [2, 1]]}, "not convex"),
        ({"P": [[4, np.nan], [np.nan, 2]]}, "P holds nan"),
        ({"P": np.eye(3)}, "P has shape"),
        ({"P": [[1, 0], [0]]}, "P is not an array"),
        ({"P": sparse.csc_matrix(np.eye(2) * 1j)}, "P is not an array"),
        ({"q": [1, INF]}, "q holds inf"),
        ({"q": ["a", "b"]}, "q is not an array"),
        ({"q": np.eye(2)}, "q has shape"),
        ({"A": np.ones((3, 3))}, "A has 3 columns"),
        ({"A": np.ones((3, 2, 2))}, "A has shape"),
        ({"A": None}, "A is missing"),
        ({"l": None, "u": None}, "neither l nor u"),
        ({"l": [0, 0]}, "l has 2 entries"),
        ({"l": [0, [0, 0], 0]}, "l is not an array"),
        ({"l": [0, 0, INF]}, "l holds inf"),
        ({"u": [1, np.nan, 1]}, "u holds nan"),
        ({"solver": "other"}, "no solver"),
        ({"tol": 0}, "tolerance"),
        ({"time_limit": -1}, "time limit"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(DualbenchError, match=message):
        solve_qp(**DEMO | change)
