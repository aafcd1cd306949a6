"""Constraints whose bound is infinite in some entries.

Such an entry g ≤ 0 becomes −1 ≤ 0, which keeps the shape of the multiplier and makes its entry 0. The
rewritten program is an ordinary one, so that its dual and every route need no special case.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from math import inf

import numpy as np

from dualbench.algebra.polynomial import Polynomial
from dualbench.errors import DualbenchError
from dualbench.expressions.declarations import Given
from dualbench.lowering.compiler import Compiler
from dualbench.lowering.conversion import format_entry
from dualbench.lowering.matrices import PLAN_CACHE_SIZE, CoefficientPlan, NamedArray, get_location
from dualbench.lowering.values import PlanKey, Values
from dualbench.model.program import CanonicalConstraint, Program, make_indexed
from dualbench.model.roles import INFINITY_REMEDY
from dualbench.solvers.operators import ROUNDING


def get_mask_name(row_name: str) -> str:
    """Return the name of the array that is 1 where the row is present and 0 where it is absent."""
    return f"{row_name}?"


def _get_finite_name(given_name: str) -> str:
    return f"{given_name}°"


def add_row_masks(program: Program, values: Values, bound_names: frozenset[str]) -> None:
    """Add to `values` the arrays that `mask_absent_rows(program, values)` reads. 0 · inf counts as 0.

    `bound_names` are the givens that may be infinite.
    """
    dense_names = bound_names - values.plan_key.sparse_names
    # Unlike `np.isinf`, the comparison also takes an array of Fractions.
    infinite_givens = frozenset(name for name in dense_names if np.any(abs(values[name]) == inf))
    if not infinite_givens:
        return
    zero, one = values.plan_key.to_number(0), values.plan_key.to_number(1)
    signs = {}
    for name in infinite_givens:
        is_infinite = abs(values[name]) == inf
        values[_get_finite_name(name)] = np.where(is_infinite, zero, values[name])
        signs[name] = np.where(is_infinite, np.where(values[name] > 0, one, -one), zero)
    directions = values.merge_arrays(signs)
    for row, plan in _compile_infinite_terms(program, infinite_givens, values.plan_key):
        extents = values.plan_key.evaluate_shape(row.shape)
        with np.errstate(all="ignore"):
            total, scale = plan.vector(directions), plan.compute_scales(directions)
        # Unless every infinite term of g is −inf, the row is infeasible or undefined.
        if (is_invalid := np.asarray(total + scale > ROUNDING * scale)).any():
            entry = format_entry(row.name, np.unravel_index(is_invalid.argmax(), extents))
            names = " and ".join(name for name in row.g.symbol_names if name in infinite_givens)
            cause = f"an infinite entry of {names} is on the wrong side of the constraint {entry}"
            remedy = "Write a missing upper bound as inf, and a missing lower bound as -inf."
            raise DualbenchError(cause, remedy, get_location(row))
        values[get_mask_name(row.name)] = np.where(scale > 0, zero, one).reshape(extents)


@lru_cache(maxsize=PLAN_CACHE_SIZE)
def _compile_infinite_terms(
    program: Program, infinite_givens: frozenset[str], plan_key: PlanKey
) -> list[tuple[CanonicalConstraint, CoefficientPlan]]:
    compiler, plans = Compiler(program.symbols, plan_key), []
    for row in _select_rows(program, infinite_givens):
        terms = row.g.filter_terms(lambda term: term.find_factors(infinite_givens))
        for factors in (term.find_factors(infinite_givens) for term in terms):
            if len(factors) > 1:
                cause = f"{factors[0].symbol} and {factors[1].symbol} both hold inf, and are multiplied"
                raise DualbenchError(cause, INFINITY_REMEDY, get_location(row))
        array = NamedArray(row.name, row.shape, terms, get_location(row))
        plans.append((row, CoefficientPlan(compiler, [array])))
    return plans


def _select_rows(program: Program, infinite_givens: frozenset[str]) -> Iterator[CanonicalConstraint]:
    return (row for row in program.constraints if not infinite_givens.isdisjoint(row.g.symbol_names))


def zero_infinite_entries(values: Values) -> Values:
    """Return `values` with 0 for each infinite entry, which leaves the rows that are present unchanged."""
    names = (name for name in values if _get_finite_name(name) in values)
    return values.merge_arrays({name: values[_get_finite_name(name)] for name in names})


def mask_absent_rows(program: Program, values: Values) -> Program:
    """Return the program that reads no infinite entry of `values`. Without any, that is `program`."""
    names = frozenset(name for name in program.symbols.givens if _get_finite_name(name) in values)
    return _build_masked_program(program, names) if names else program


@lru_cache(maxsize=PLAN_CACHE_SIZE)
def _build_masked_program(program: Program, infinite_givens: frozenset[str]) -> Program:
    finite_names = {name: _get_finite_name(name) for name in infinite_givens}
    shapes = {finite: program.symbols.shapes[name] for name, finite in finite_names.items()}
    masked = {}
    for row in _select_rows(program, infinite_givens):
        shapes[get_mask_name(row.name)], mask = row.shape, make_indexed(get_mask_name(row.name), row.shape)
        g = mask * row.g.rename_symbols(finite_names) + mask - Polynomial.from_number(1)
        masked[row.name] = replace(row, g=g)
    givens = {**program.symbols.givens, **{name: Given(name, shape) for name, shape in shapes.items()}}
    symbols = replace(program.symbols.declare_arrays(shapes), givens=givens)
    constraints = tuple(masked.get(row.name, row) for row in program.constraints)
    return replace(program, symbols=symbols, constraints=constraints)
