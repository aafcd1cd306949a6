"""Tests whether a dual treats each point separately, so that it can be lowered once for all subsets."""

from functools import lru_cache
from itertools import chain

from dualbench.algebra.polynomial import INDEX, Call, Polynomial, Term, make_parameter_index
from dualbench.duality.records import GRAM
from dualbench.expressions.indices import Subscripts, make_index
from dualbench.lowering.matrices import PLAN_CACHE_SIZE
from dualbench.model.program import make_indexed, make_position_ranges, make_position_subscripts
from dualbench.pipeline.compiled import CompiledProblem


@lru_cache(maxsize=PLAN_CACHE_SIZE)
def compute_offset_ratio(compiled: CompiledProblem, total_weight_name: str) -> float | None:
    """Return the offset of D(x) per unit of the multiplier of the dual's one scalar row, if it is pointwise.

    Pointwise means one variable for each point, and outside the kernel term only simple sums over the
    points, in which neither their count nor their total weight occurs.
    """
    decision, dual = compiled.decision, compiled.kernel_form.dual
    program, shape = dual.program, compiled.program.symbols.shapes[compiled.points][:1]
    scalar_rows = [row for row in program.constraints if row.shape != shape]
    has_one_equality = [(row.shape, row.is_equality) for row in scalar_rows] == [((), True)]
    if not (decision.weights and has_one_equality and [v.shape for v in program.variables] == [shape]):
        return None
    (row,), names, formulas = scalar_rows, [program.variables[0].name], dual.primal_dual_map
    excluded_names = {INDEX, GRAM, total_weight_name, compiled.points, *program.symbols.sizes}
    (reference,) = make_indexed("", shape).sum_over(make_position_ranges(shape))

    def is_local(term: Term, index: Subscripts) -> bool:
        """Return whether `term` reads only scalars and the entries at `index`."""
        is_simple = not term.sum_depth and not term.guards
        return is_simple and all(f.subscripts in ((), index) and is_allowed(f.symbol) for f in term.factors)

    def is_allowed(symbol: str) -> bool:
        if not isinstance(symbol, Call):
            return symbol not in excluded_names
        inner, terms = (make_index(make_parameter_index(0)),), chain(*symbol.arguments)
        return not symbol.ranges and all(is_local(term, inner) for term in terms)

    def is_simple_sum(term: Term) -> bool:
        summand, is_full = term._replace(sum_depth=0, guards=frozenset()), term.guards == reference.guards
        return term.sum_depth == 1 and is_full and is_local(summand, reference.factors[0].subscripts)

    objective = (t for t in program.objective if len(t.find_factors(names)) < 2 or not t.find_factors([GRAM]))
    sums, weights = [*objective, *row.g], formulas[decision.weights].polynomial
    entries = [*weights, *(term for other in program.constraints if other is not row for term in other.g)]
    offset = Polynomial.sum(formulas[name].polynomial * ratio for name, ratio in decision.offsets.items())
    ratio = (offset * Polynomial.from_entry(row.name, power=-1)).number
    is_pointwise = (
        all(term.find_factors(names) for term in (*sums, *weights))
        and all(map(is_simple_sum, sums))
        and all(is_local(term, make_position_subscripts(shape)) for term in entries)
    )
    return float(ratio) if is_pointwise and ratio is not None else None
