"""Calls of every public CVXPY atom. Each takes a function that makes an operand of a given shape."""

import cvxpy as cp
import numpy as np
from cvxpy.transforms.partial_optimize import partial_optimize

SCALAR, VECTOR, MATRIX, SQUARE, BATCH = (), (3,), (2, 3), (4, 4), (2, 3, 2)
WEIGHTS = np.array([0.5, -1.25, 2.0])
GRAM = np.array([[2.0, 1, 0], [1, 3, -1], [0, -1, 2]])

ELEMENTWISE = """abs ceil conj entr exp floor imag inv_pos log log1p log_normcdf loggamma logistic neg
one_minus_pos pos real sign sqrt square xexp huber nlp.sin nlp.cos nlp.tan nlp.sinh nlp.tanh nlp.asinh
nlp.atanh nlp.atan nlp.normcdf"""
REDUCTIONS = """geo_mean log_sum_exp max mean min norm1 norm_inf pnorm prod ptp std sum sum_squares
var"""
CUMULATIVE = "cummax cumprod cumsum diff"
VECTOR_ATOMS = "diag harmonic_mean inv_prod length norm norm2 tv vec_to_upper_tri"
SQUARE_MATRIX_ATOMS = """condition_number diag eye_minus_inv hermitian_wrap lambda_max lambda_min log_det
mixed_norm normNuc pf_eigenvalue psd_wrap sigma_max skew_symmetric_wrap symmetric_wrap tr_inv trace tv"""
BINARY_ATOMS = """conv convolve diff_pos kl_div matmul maximum minimum multiply outer rel_entr
scalar_product vdot nlp.atan2"""
CONCATENATIONS = "block concatenate hstack stack vstack"


def get_atom(name):
    return getattr(cp.nlp, name[4:]) if name.startswith("nlp.") else getattr(cp, name)


def make_call(name, *shapes, **options):
    """Return the atom's name, a description of the call, and the call."""
    return name, f"{shapes} {options}", lambda operand: get_atom(name)(*map(operand, shapes), **options)


def make_concatenation(name, *shapes):
    return name, str(shapes), lambda operand: get_atom(name)(list(map(operand, shapes)))


def minimize_distance(point):
    inner = cp.Variable(VECTOR)
    return partial_optimize(cp.Problem(cp.Minimize(cp.norm1(point - inner)), [inner >= 1]), [inner])


def apply_perspective(operand):
    return cp.perspective(cp.abs(cp.Variable(bounds=(1, 1))), cp.Variable(nonneg=True)) + operand(SCALAR)


_SPECIAL_CALLS = {
    "bmat": lambda operand: cp.bmat([[operand(MATRIX), operand((2, 1))], [operand((1, 4))]]),
    "broadcast_to": lambda operand: cp.broadcast_to(operand((3, 1)), BATCH),
    "deep_flatten": lambda operand: cp.deep_flatten([operand(MATRIX), operand(VECTOR)]),
    "dist_ratio": lambda operand: cp.dist_ratio(operand(VECTOR), WEIGHTS, -WEIGHTS),
    "dotsort": lambda operand: cp.dotsort(operand(MATRIX), WEIGHTS),
    "einsum": lambda operand: cp.einsum("ijk,jl->kl", operand(BATCH), operand((3, 2))),
    "gmatmul": lambda operand: cp.gmatmul(GRAM, cp.Parameter(VECTOR, pos=True, value=np.ones(3))),
    "matrix_frac": lambda operand: cp.matrix_frac(operand((3, 2)), cp.Constant(GRAM)),
    "perspective": apply_perspective,
    "power": lambda operand: cp.power(operand(VECTOR), cp.Parameter(value=2.0)),
    "quad_form": lambda operand: cp.quad_form(operand(VECTOR), GRAM),
    "quad_over_lin": lambda operand: cp.quad_over_lin(operand(MATRIX), 2.5, axis=1),
    "huber": lambda operand: cp.huber(operand(VECTOR), cp.Parameter(nonneg=True, value=0.4)),
    "norm": lambda operand: cp.norm(operand(MATRIX), "fro") ** 2,
    "von_neumann_entr": lambda operand: cp.von_neumann_entr(cp.symmetric_wrap(operand(SQUARE))),
    "quantum_rel_entr": lambda operand: cp.quantum_rel_entr(cp.symmetric_wrap(operand(SQUARE)), np.eye(4)),
    "quantum_cond_entr": lambda operand: cp.quantum_cond_entr(cp.symmetric_wrap(operand(SQUARE)), (2, 2)),
    "upper_tri": lambda operand: cp.vec(
        cp.multiply(np.ones((6, 1)), cp.upper_tri(operand(SQUARE))), order="F"
    ),
    "index": lambda operand: (
        operand(BATCH)[::-1, [2, 0], 1] + operand(SQUARE)[::2, 1:3] - operand(VECTOR)[None, -1]
    ),
    "divide": lambda operand: operand(BATCH) / operand((3, 1)),
    "indicator": lambda operand: cp.transforms.indicator([operand(VECTOR) <= 5]),
    "partial_optimize": lambda operand: minimize_distance(operand(VECTOR)),
    "suppfunc": lambda operand: cp.suppfunc(inner := cp.Variable(VECTOR), [inner == 1])(operand(VECTOR)),
}
_AXES = [(VECTOR, {}), (MATRIX, {"axis": 0}), (BATCH, {"axis": -1, "keepdims": True})]
_PRODUCT_SHAPES = [(MATRIX, BATCH), (BATCH, MATRIX), (BATCH, (2, 2, 3)), (VECTOR, BATCH), (BATCH, (2,))]

CALLS = [
    *(make_call(name, MATRIX) for name in ELEMENTWISE.split()),
    *(make_call(name, shape, **axes) for name in REDUCTIONS.split() for shape, axes in _AXES),
    *(make_call(name, MATRIX, axis=1) for name in CUMULATIVE.split()),
    *(make_call(name, VECTOR) for name in VECTOR_ATOMS.split()),
    *(make_call(name, SQUARE) for name in SQUARE_MATRIX_ATOMS.split()),
    *(make_call(name, VECTOR, VECTOR) for name in BINARY_ATOMS.split()),
    *(make_concatenation(name, shape, shape) for name in CONCATENATIONS.split() for shape in (VECTOR, BATCH)),
    *(make_call("matmul", *shapes) for shapes in _PRODUCT_SHAPES),
    *(make_call("multiply", shape, BATCH) for shape in (SCALAR, (3, 1), BATCH)),
    *(make_call("dotsort", MATRIX, shape) for shape in (VECTOR, MATRIX)),
    *(make_call("power", VECTOR, p=p) for p in (0, 1, 2, 3, -1, 1.5)),
    *(make_call("norm", MATRIX, p=p) for p in (1, 2, "inf", "nuc")),
    *(make_call(name, MATRIX, k=1.5, axis=1) for name in ("sum_largest", "sum_smallest")),
    *(make_call(name, SQUARE, k=2) for name in ("lambda_sum_largest", "lambda_sum_smallest")),
    *(make_call(name, SQUARE, dims=(2, 2)) for name in ("partial_trace", "partial_transpose")),
    *(make_call(name, BATCH, axes=(1, 2, 0)) for name in ("permute_dims", "transpose")),
    *(make_call("reshape", BATCH, shape=(4, 3), order=order) for order in "CF"),
    make_call("cvar", VECTOR, beta=0.4),
    make_call("kron", MATRIX, (2, 2)),
    make_call("moveaxis", BATCH, source=[0], destination=[2]),
    make_call("promote", SCALAR, shape=MATRIX),
    make_call("quad_over_lin", VECTOR, SCALAR),
    make_call("gen_lambda_max", SQUARE, SQUARE),
    make_call("huber", VECTOR, M=0.3, t=2),
    make_call("pnorm", (3, 1), p=2, axis=1),
    make_call("cumsum", SCALAR),
    make_call("cumsum", MATRIX, axis=None),
    make_call("resolvent", SQUARE, s=9),
    make_call("scalene", VECTOR, alpha=2, beta=3),
    make_call("squeeze", (2, 1, 3)),
    make_call("swapaxes", BATCH, axis1=0, axis2=1),
    make_call("vec", BATCH, order="C"),
    *((name, "", call) for name, call in _SPECIAL_CALLS.items()),
]
