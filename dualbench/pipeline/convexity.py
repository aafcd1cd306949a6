"""Rejects an objective or a kernel that makes a problem nonconvex on its data."""

from collections.abc import Container
from contextlib import suppress

import numpy as np
from scipy.sparse import diags

from dualbench.duality.records import GRAM
from dualbench.errors import DualbenchError
from dualbench.lowering.instance import Instance
from dualbench.lowering.properties import is_positive, symmetrize_matrix
from dualbench.lowering.rounded_matrices import describe_smallest_eigenvalue
from dualbench.lowering.values import MAX_ENTRY_COUNT, Values, is_finite
from dualbench.model.problem import Problem
from dualbench.model.roles import find_quadratic_form_givens
from dualbench.solvers.convexity import is_positive_semidefinite
from dualbench.solvers.exact import convexity as exact_convexity
from dualbench.solvers.exact.warm_start import to_float_qp
from dualbench.solvers.operators import ROUNDING

_SAMPLED_POINT_COUNT = 2000


def require_convex(primal: Instance, error: DualbenchError | None = None) -> None:
    """Raise `error`, or an error that names the offending variables and givens, unless P is semidefinite."""
    program = primal.program
    if primal.values.plan_key.is_exact:
        qp = primal.rational_qp
        if exact_convexity.is_positive_semidefinite(qp.P):
            return
        is_negative = np.array([qp.P.get((k, k), 0) < 0 for k in range(qp.n)])
    elif is_positive_semidefinite(primal.qp.P):
        return
    else:
        # Where the terms of a square cancel, rounding can leave the Hessian slightly indefinite.
        shifted_hessian = primal.qp.P + diags(ROUNDING * primal.plan.compute_hessian_scales(primal.values))
        if is_positive_semidefinite(shifted_hessian):
            return
        is_negative = shifted_hessian.diagonal() < 0
    if error:
        raise error
    quadratic = program.objective.select_degree(2, program.symbols)
    masks = primal.plan.variables.split_vector(is_negative)
    if offending_names := [name for name, mask in masks.items() if mask.any()]:
        quadratic = quadratic.filter_terms(lambda term: term.find_factors(offending_names))
    variables = " and ".join(name for name in quadratic.symbol_names if name in program.symbols)
    givens = " and ".join(name for name in quadratic.symbol_names if name in program.symbols.givens)
    shape, matrix = ("convex", "positive") if program.sign > 0 else ("concave", "negative")
    cause = f"the objective is not {shape} in {variables}" + (f" for this {givens}" if givens else "")
    cause += _describe_eigenvalue(primal, quadratic.symbol_names)
    raise DualbenchError(cause, f"Its quadratic part must be {matrix} semidefinite.", program.location)


def _describe_eigenvalue(primal: Instance, names: Container[str]) -> str:
    """Describe the smallest eigenvalue of an indefinite given in `names`, or else of the Hessian."""
    program, values = primal.program, primal.values
    for name in sorted(find_quadratic_form_givens(program)):
        if name in names and values[name].ndim == 2:
            symmetric_part = (values[name] + values[name].T) / 2
            if not (is_positive(symmetric_part) or is_positive(-symmetric_part)):
                sign = -1 if symmetric_part.diagonal().sum() < 0 else 1
                return describe_smallest_eigenvalue(sign * symmetric_part, name, sign)
    with suppress(OverflowError):
        hessian = (to_float_qp(primal.rational_qp) if values.plan_key.is_exact else primal.qp).P
        return describe_smallest_eigenvalue(hessian, "its Hessian", program.sign)
    return ""


def check_kernel_semidefinite(problem: Problem, values: Values) -> bool:
    """Raise if the kernel matrix is indefinite. Return False if it is too large to test in full."""
    gram, kernel = values.gram, problem.kernel
    assert kernel
    if gram is not None and not is_finite(gram.diagonal()):
        raise DualbenchError("the kernel's values overflow", "Scale the data down.", kernel.location)
    if gram is not None and gram.semidefinite:
        return True
    is_complete = gram is None or gram.size**2 <= MAX_ENTRY_COUNT
    if is_complete or gram is None:
        K = values[GRAM]
    else:
        sampled = np.linspace(0, gram.size - 1, _SAMPLED_POINT_COUNT).astype(int)
        K = gram.compute_block(sampled, sampled)
    try:
        K = symmetrize_matrix("K", K)
    except DualbenchError as error:
        remedy = "A kernel must be symmetric in u and v."
        raise DualbenchError(f"the kernel matrix {error.cause}", remedy, kernel.location) from None
    if not is_positive(K):
        cause = "the Gram matrix is not positive semidefinite on these data, so the problem is not convex"
        cause += describe_smallest_eigenvalue(K, "the matrix")
        remedy = "Choose another kernel, such as rbf, or other parameters."
        raise DualbenchError(cause, remedy, kernel.location)
    return is_complete
