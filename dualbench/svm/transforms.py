"""Transformations of a training problem: sample weights, and the limit of an infinite penalty."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from dualbench.algebra.polynomial import Term
from dualbench.errors import DualbenchError
from dualbench.expressions import syntax_tree as tree
from dualbench.expressions.declarations import Constraint, Given, GivenBound
from dualbench.expressions.indices import Range
from dualbench.expressions.naming import NameGenerator
from dualbench.expressions.syntax_tree import Apply, Expr, Name, Reduce, Subscript, apply_operator
from dualbench.lowering.matrices import PLAN_CACHE_SIZE
from dualbench.model.normalization import normalize_problem
from dualbench.model.problem import Problem, validate_problem
from dualbench.model.program import Program, make_indexed, make_position_ranges


def add_weights(problem: Problem, points: str) -> tuple[Problem, str, str]:
    """Return `problem` with new givens for positive weights of the `points` and their sum, and their names.

    A point of weight k counts as k copies: each sum over the points takes the weight as a factor, and
    their count becomes the total weight.
    """
    count, infer_shape = problem.symbols.shapes[points][0], problem.infer_shape
    names = NameGenerator(problem.names)
    weight, total = names.generate_name("weight"), names.generate_name("total_weight")

    def rewrite_sums(expr: Expr) -> Expr:
        match expr:
            case Name(name) if name == count.name:
                return Name(total)
            case Reduce("sum", body, ranges):
                indices = [r.subscript for r in ranges if is_over_points(r, expr)]
                factors = [tree.make_subscript(weight, [index]) for index in indices]
                return replace(expr, body=tree.make_product([*factors, rewrite_sums(body)]))
            case Apply("^", (Apply("norm", (vector,)), power)) if count in infer_shape(vector):
                if tree.get_literal(power) == 2:
                    return apply_operator("sum", multiply_weights(vector, "^", power))
            case Apply("sum", (vector,)) if count in infer_shape(vector):
                return apply_operator("sum", multiply_weights(vector))
            case Apply("norm1", (vector,)) if count in infer_shape(vector):
                return apply_operator("sum", multiply_weights(vector, "abs"))
            case Apply("dot" | "@", (left, right)) if infer_shape(left)[-1:] == (count,):
                if len(infer_shape(right)) == 1:
                    return replace(expr, operands=(rewrite_sums(left), multiply_weights(right)))
                return replace(expr, operands=(multiply_weights(left), rewrite_sums(right)))
        return tree.map_children(expr, rewrite_sums)

    def is_over_points(loop: Range, expr: Expr) -> bool:
        if loop.extent != count and set(loop.extent.names) & set(count.names):
            raise _make_weighting_error(expr)
        return loop.extent == count

    def multiply_weights(vector: Expr, operator: str = "", *operands: Expr) -> Expr:
        """Return the weights times the entries of `vector`, after `operator` if that is given."""
        entries = rewrite_sums(vector)
        if infer_shape(vector) != (count,):
            raise _make_weighting_error(vector)
        entries = apply_operator(operator, entries, *operands) if operator else entries
        return tree.make_product([Name(weight), entries])

    positive = GivenBound(Fraction(0), is_strict=True)
    givens = (*problem.givens, Given(weight, (count,), positive), Given(total, (), positive))
    return _rewrite_problem(replace(problem, givens=givens), rewrite_sums), weight, total


def _make_weighting_error(expr: Expr) -> DualbenchError:
    remedy = "Write it as sum(... for i in 1..n), or fit without class and sample weights."
    return DualbenchError("weights cannot be inserted into this sum over the points", remedy, expr.location)


@lru_cache(maxsize=PLAN_CACHE_SIZE)
def remove_slacks(problem: Problem, penalty_name: str) -> Problem:
    """Return `problem` at `penalty_name` = inf, without that given and the variables that it multiplies."""
    rewritten, program = normalize_problem(problem)
    penalties = [term for term in program.objective if term.find_factors([penalty_name])]
    is_penalty_only = penalties and all(_is_penalty(term, penalty_name, program) for term in penalties)
    if not is_penalty_only or any(penalty_name in row.g.symbol_names for row in program.constraints):
        cause = f"{penalty_name} is inf, but it does not only multiply a penalty on slacks"
        raise DualbenchError(cause, f"Give {penalty_name} a finite value.", problem.location)
    removed = {penalty_name, *(f.symbol for term in penalties for f in term.find_factors(program.symbols))}
    variables = tuple(variable for variable in rewritten.variables if variable.name not in removed)

    def substitute_zero(expr: Expr) -> Expr:
        match expr:
            case Name(name) | Subscript(Name(name)) if name in removed:
                return tree.ZERO
            case Apply("+", terms):
                kept = [substitute_zero(term) for term in terms if not has_penalty_factor(term)]
                return tree.make_sum(kept or [tree.ZERO])
        return tree.map_children(expr, substitute_zero)

    def has_penalty_factor(expr: Expr) -> bool:
        return isinstance(expr, Apply) and expr.operator == "*" and Name(penalty_name) in expr.operands

    names = {variable.name for variable in variables}
    rows = tuple(c for c in rewritten.constraints if names & set(tree.collect_names(*c.relation.sides)))
    givens = tuple(given for given in rewritten.givens if given.name != penalty_name)
    data = {name: value for name, value in problem.data.items() if name != penalty_name}
    limit = replace(rewritten, givens=givens, variables=variables, constraints=rows, data=data)
    return _rewrite_problem(limit, substitute_zero)


def _is_penalty(term: Term, penalty_name: str, program: Program) -> bool:
    """Return whether `term` is the parameter times a positive sum that is 0 only where its variable is."""
    entries = term.find_factors(program.symbols)
    if term.coefficient < 0 or len(term.find_factors([penalty_name])) != 1 or len(set(entries)) != 1:
        return False
    shape = program.symbols.shapes[entries[0].symbol]
    entry = make_indexed(entries[0].symbol, shape)
    is_nonnegative = any(not row.is_equality and row.g == -entry for row in program.constraints)
    covers_all_entries = term.guards == entry.sum_over(make_position_ranges(shape)).terms[0].guards
    return bool(shape) and covers_all_entries and (len(entries) == 2 or is_nonnegative)


def _rewrite_problem(problem: Problem, rewrite: Callable[[Expr], Expr]) -> Problem:
    """Apply `rewrite` to the objective and to each side of each constraint, and validate the result."""

    def rewrite_constraint(constraint: Constraint) -> Constraint:
        sides = tuple(map(rewrite, constraint.relation.sides))
        return replace(constraint, relation=replace(constraint.relation, sides=sides))

    objective, constraints = rewrite(problem.objective), tuple(map(rewrite_constraint, problem.constraints))
    return validate_problem(replace(problem, objective=objective, constraints=constraints))
