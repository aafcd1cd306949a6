"""The steps from the primal to the dual, each with its reason."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, dropwhile

from dualbench.derivation.regrouping.guards import build_comparisons
from dualbench.derivation.steps.context import DerivationContext, join_formulas
from dualbench.derivation.steps.kkt import KKTConditions
from dualbench.derivation.steps.recovery import iter_recovery_lines
from dualbench.duality.records import EliminatedMultiplier
from dualbench.expressions.indices import make_index
from dualbench.expressions.inequalities import is_implied
from dualbench.expressions.syntax_tree import (
    ZERO,
    Expr,
    Name,
    Relation,
    apply_operator,
    from_index_expression,
    get_summands,
    is_negated,
    make_subscript,
    make_sum,
    negate_expr,
)
from dualbench.model.program import make_indexed
from dualbench.printing.notation import LAGRANGIAN, Line, Phrase
from dualbench.printing.statement import label_first_line
from dualbench.printing.steps import Step

_MAX_ARGUMENT_COUNT = 8
_DATA_LABELS = (("given",), ("kernel",), ())
_L = apply_operator(LAGRANGIAN)


def build_steps(context: DerivationContext, conditions: KKTConditions) -> tuple[Step, ...]:
    """Return the steps that apply to the problem: those with at least one line."""
    return tuple(step for step in _iter_steps(context, conditions) if step.lines)


def _iter_steps(context: DerivationContext, conditions: KKTConditions) -> Iterator[Step]:
    make_step = context.make_step
    yield context.primal.build_statement("Primal", context.notation)
    yield make_step("Assumptions", _list_assumptions(context), "These are checked on the data.")
    if context.program.auxiliaries:
        yield _build_rewriting_step(context)
    yield make_step("Lagrangian", _describe_lagrangian(context, conditions.lagrangian))

    lines = context.append_zero_note([Line((r,)) for group in conditions.derivatives.values() for r in group])
    extremum = "least" if context.program.sign > 0 else "greatest"
    yield make_step("Stationarity", lines, _L, f" is {extremum} where its derivatives vanish.")

    rest = ", and each equation without one is a constraint of the dual."
    eliminations = _list_eliminations(context, conditions)
    yield make_step("Eliminations", eliminations, "Each formula goes back into ", _L, rest)
    removals = (_describe_removal(context, removal) for removal in context.dual.eliminated_multipliers)
    yield make_step("Multipliers removed", chain.from_iterable(removals))
    if context.kernel:
        yield _build_kernel_step(context, context.kernel.matrix_name)

    statement = context.dual_problem.build_statement("Dual", context.notation, labels=False)
    dual_lines = list(dropwhile(lambda line: line.label in _DATA_LABELS, statement.lines))
    yield make_step("Dual", context.append_zero_note(dual_lines))

    explanation = "A point is optimal exactly when multipliers meet all four."
    yield make_step("KKT conditions", _list_kkt_conditions(conditions), explanation)
    yield make_step("Recovering the primal", iter_recovery_lines(context))


def _list_assumptions(context: DerivationContext) -> Iterator[Line]:
    program, symbols = context.program, context.program.symbols
    added_assumptions = symbols.assumptions - context.primal.symbols.assumptions
    for left, operator, right in build_comparisons(added_assumptions, context.primal.symbols):
        relation = Relation((from_index_expression(left), from_index_expression(right)), operator)
        yield Line((relation,), reason=("for a subscript",))
    if not all(is_implied(symbols.assumptions | c.context, c.guard) for c in program.bounds_checks):
        yield Line(("every subscript stays in its range",))
    for shape, polynomial, _, _ in program.sign_conditions:
        (expr,), _ = context.regrouper.build_arrays([polynomial], shape)
        yield Line(("no coefficient of ", expr, " is negative"), reason=("for convexity",))
    if not context.dual.is_convex:
        yield Line(_describe_convexity(context), reason=("for convexity",))


def _describe_convexity(context: DerivationContext) -> Phrase:
    program = context.program
    quadratic = program.objective.select_degree(2, context.dual.copies)
    (term, *others) = quadratic
    data = [factor for factor in term.factors if factor.symbol not in program.symbols]
    if not others and term.sum_depth == 2 and [len(f.subscripts) for f in data] == [2] and data[0].power == 1:
        symbol, entries = data[0].symbol, term.find_factors(program.symbols)
        is_quadratic_form = {entry.subscripts for entry in entries} == {(at,) for at in data[0].subscripts}
        if is_quadratic_form and symbol in program.symbols.givens and entries[0].symbol == entries[1].symbol:
            matrix: Expr = Name(symbol)
            if not program.symbols.get_structure(symbol):
                matrix = make_sum([matrix, apply_operator("T", matrix)])
            return (matrix, f" is {'positive' if term.coefficient > 0 else 'negative'} semidefinite")
    curvature = "convex" if program.sign > 0 else "concave"
    return (context.regrouper.build_expression(quadratic * program.sign), f" is {curvature}")


def _build_rewriting_step(context: DerivationContext) -> Step:
    auxiliaries, definitions = context.program.auxiliaries.values(), []
    for auxiliary in auxiliaries:
        entry = make_subscript(auxiliary.name, (r.position for r in auxiliary.ranges))
        relation = Relation((entry, auxiliary.definition), "==", auxiliary.ranges)
        definitions.append(Line((relation,), reason=() if auxiliary.direction else ("a residual",)))
    statement = replace(context.rewritten, givens=()).build_statement("", context.notation)
    lines = [*label_first_line("let", definitions)]
    lines += [line for line in statement.lines if line.label != ("kernel",)]
    sentences = []
    if any(auxiliary.direction for auxiliary in auxiliaries):
        sentences.append("Each atom becomes a variable with linear bounds, which the optimum makes tight.")
    if not all(auxiliary.direction for auxiliary in auxiliaries):
        sentences.append("Each squared affine term becomes a variable, so that it can be minimised over.")
    return context.make_step("Rewritten primal", lines, " ".join(sentences))


def _describe_lagrangian(context: DerivationContext, lagrangian: Expr) -> Iterator[Line]:
    constraints = context.program.constraints
    names = [Name(v.name) for v in context.program.variables] + [Name(c.name) for c in constraints]
    function = apply_operator(LAGRANGIAN, *names) if len(names) <= _MAX_ARGUMENT_COUNT else _L
    yield Line((Relation((function, lagrangian), "=="),))
    if signs := [Relation((Name(c.name), ZERO), ">=") for c in constraints if not c.is_equality]:
        yield Line(join_formulas(signs), ("with",))
    aliases = context.notation.aliases
    legend = (Line((Name(name), f" is called {name} in files and results")) for name in aliases)
    yield from label_first_line("where", legend)


def _list_eliminations(context: DerivationContext, conditions: KKTConditions) -> Iterator[Line]:
    for name, derivatives in conditions.derivatives.items():
        label = Name(name), ":"
        if solution := context.solutions.get(name):
            for relation in context.build_equations(name, context.factor_solution(name)):
                yield Line((relation,), label, solution.reason)
        elif copy := context.dual.copies.get(name):
            reason = "Dorn's dual: its Hessian is not known to be invertible"
            yield Line(("stays, as ", Name(copy), ", tied by its equation"), label, (reason,))
        else:
            for relation in derivatives:
                side = relation.sides[1]
                sides = negate_expr(side) if is_negated(get_summands(side)[0]) else side, ZERO
                yield Line((replace(relation, sides=sides),), label, (_L, " is linear in ", Name(name)))


def _describe_removal(context: DerivationContext, removal: EliminatedMultiplier) -> Iterator[Line]:
    name, (shape, polynomial), pair, difference = removal
    if name:
        for relation in context.build_equations(name, removal.formula):
            slack_reason = "a slack: only ", Relation((relation.sides[1], ZERO), ">="), " remains"
            yield Line((relation,), (Name(name), ":"), ("by its equation",) if pair else slack_reason)
        return
    plus, minus = (make_indexed(member, shape) for member in pair)
    sides = [plus + minus, polynomial, make_indexed(difference, shape), plus - minus]
    (pair_sum, value, new, old), ranges = context.regrouper.build_arrays(sides, shape)
    body = (Relation((pair_sum, value), "=="), ", which leaves ", Relation((new, old), "==", ranges))
    yield Line(body, (Name(pair[0]), ", ", Name(pair[1]), ":"))


def _build_kernel_step(context: DerivationContext, matrix: str) -> Step:
    style = context.regrouper.style
    first = style.choose_letter(style.get_letter(matrix, 0), ())
    indices = map(make_index, (first, style.choose_letter(first, [first])))
    inner = apply_operator("dot", *(make_subscript(matrix, [index]) for index in indices))
    body: Phrase = "The dual holds the data only as ", inner, ", so it never needs the feature map."
    if not context.primal.kernel:
        conclusion = ", so a kernel can take its place."
        body = "The dual holds the rows of ", Name(matrix), " only in ", inner, conclusion
    return context.make_step("Kernel trick", [Line(body)])


def _list_kkt_conditions(conditions: KKTConditions) -> Iterator[Line]:
    groups = {
        "stationarity": conditions.stationarity,
        "primal feasibility": conditions.primal,
        "dual feasibility": conditions.dual,
        "complementarity": conditions.complementarity,
    }
    for label, relations in groups.items():
        lines = [Line((relation,)) for relation in relations] or [Line(("nothing to ask",))]
        yield from label_first_line(label, lines)
