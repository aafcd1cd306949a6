"""A claim as a problem in the primal's variables and multipliers."""

from dataclasses import replace

from dualbench.algebra.expansion import Expander
from dualbench.algebra.polynomial import Polynomial
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.checker.prover.references import PrimalForm
from dualbench.errors import DualbenchError, suggest_name
from dualbench.expressions.declarations import Constraint, Given, Variable
from dualbench.expressions.indices import ONE, Range, get_subscripts
from dualbench.expressions.inequalities import is_implied
from dualbench.expressions.origins import Role
from dualbench.expressions.syntax_tree import ZERO, Name, Reduce, Relation, Subscript, walk_tree
from dualbench.model.normalization import infer_size_assumptions
from dualbench.model.problem import MINIMIZE, Problem, validate_problem
from dualbench.model.program import Program, make_position_ranges


def build_claim_problem(claim: Relation, form: PrimalForm) -> Problem:
    """Return a validated problem in all variables and multipliers, whose only constraint is `claim`."""
    symbols, nodes = form.program.symbols, (node for side in claim.sides for node in walk_tree(side))
    ranges = [*claim.ranges, *(r for node in nodes if isinstance(node, Reduce) for r in node.ranges)]
    indices = {r.index for r in ranges}
    # An index of the claim shadows a generated name.
    shadowed = indices.intersection(form.program.auxiliaries)
    shapes = {
        name: shape for name, shape in symbols.shapes.items() if name in symbols and name not in shadowed
    }
    shapes.update((name, formula.shape) for name, formula in form.aliases.items())
    claim = _infer_ranges(claim, form.data_symbols.declare_arrays(shapes), indices)
    variables = tuple(Variable(name, shape) for name, shape in shapes.items())
    constraint = Constraint("(claim)", claim, claim.sides[0].location)
    return validate_problem(Problem(form.problem.givens, variables, MINIMIZE, ZERO, (constraint,)))


def _infer_ranges(claim: Relation, symbols: SymbolTable, bound_indices: set[str]) -> Relation:
    """Give each index without a range the largest one that its subscripts, such as i and i + 1, allow."""
    ranges, assumptions = {r.index: r for r in claim.ranges}, symbols.assumptions
    for node in (node for side in claim.sides for node in walk_tree(side)):
        if isinstance(node, Subscript) and isinstance(node.base, Name):
            if (name := node.base.name) not in symbols.shapes:
                arrays = [n for n, shape in symbols.shapes.items() if shape and Role.COPY.suffix not in n]
                remedy = f"{suggest_name(name, arrays)}The arrays are {', '.join(arrays[:12]) or 'none'}."
                raise DualbenchError(f"unknown name '{name}'", remedy, node.base.location)
            for subscript, extent in zip(node.indices, symbols.shapes[name], strict=False):
                index = (subscript - subscript.constant).name if subscript else None
                if subscript and index and index not in {*symbols.shapes, *bound_indices}:
                    lower, upper = ONE - subscript.constant, extent - subscript.constant
                    current = ranges.get(index, Range(index, lower, upper))
                    lower = lower if is_implied(assumptions, lower - current.lower) else current.lower
                    upper = upper if is_implied(assumptions, current.upper - upper) else current.upper
                    ranges[index] = Range(index, lower, upper)
    return replace(claim, ranges=tuple(ranges.values()))


def build_claim_program(claim: Problem) -> Program:
    """Return an unconstrained program for evaluating `claim`, with the bounds checks of its subscripts."""
    unknowns = {variable.name: Given(variable.name, variable.shape) for variable in claim.variables}
    expander = Expander(replace(claim.symbols, givens={**claim.symbols.givens, **unknowns}))
    relation, sides = claim.constraints[0].relation, []
    for side in relation.sides:
        axes = make_position_ranges(expander.infer_shape(side))
        sides.append(expander.expand_expression(side, (*relation.ranges, *axes), get_subscripts(axes)))
    bounds_checks = tuple(dict.fromkeys(expander.bounds_checks))
    symbols = claim.symbols.assume_guards(infer_size_assumptions(bounds_checks, claim.symbols))
    return Program(symbols, (), Polynomial.sum(sides), (), bounds_checks=bounds_checks)
