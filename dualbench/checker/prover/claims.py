"""Proofs that a claim follows from the KKT conditions, or from a subset of them."""

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, permutations, product
from typing import NamedTuple

from dualbench.algebra.expansion import Expander
from dualbench.algebra.polynomial import Call, Polynomial
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.checker.prover.conditions import (
    SKOLEM_PREFIX,
    Condition,
    ConstraintSystem,
    find_divisors,
    list_indices,
    list_variables,
    make_box,
    prefix_indices,
    substitute_guards,
)
from dualbench.checker.prover.proofs import Prover, list_contradictions
from dualbench.checker.prover.references import PrimalForm
from dualbench.expressions.atoms import get_atom
from dualbench.expressions.cones import Cone
from dualbench.expressions.declarations import Constraint, Variable
from dualbench.expressions.indices import ONE, Guards, IndexExpression
from dualbench.expressions.inequalities import is_implied
from dualbench.expressions.syntax_tree import ZERO, Relation
from dualbench.model.epigraph import build_epigraph_form
from dualbench.model.normalization import canonicalize_constraint
from dualbench.model.problem import Problem
from dualbench.model.program import CanonicalConstraint, Program, compute_gradient, get_entry, make_indexed

_MAX_DEGREE = 6
_MAX_CASE_COUNT = 200
Rows = Collection[CanonicalConstraint]


class Disjunction(NamedTuple):
    """For all indices in `domain`, at least one of `options` is zero."""

    domain: Guards
    options: tuple[Polynomial, ...]


class Premises(NamedTuple):
    conditions: Sequence[Condition]
    disjunctions: Sequence[Disjunction] = ()


class KKTConditions:
    """Each equation also appears times its variable or multiplier and summed, as in strong duality."""

    def __init__(self, program: Program) -> None:
        self.symbols, self.equations = program.symbols, list[Condition]()
        gradients = program.lagrangian.gradients
        self.stationarity = [
            CanonicalConstraint(v.name, v.shape, gradients[v.name] * program.sign, Cone.ZERO)
            for v in program.variables
        ]
        for row in (row for row in (*self.stationarity, *program.constraints) if row.is_equality):
            total = Condition(row.build_lagrangian_term(), Cone.ZERO)
            self.equations += [Condition.from_constraint(row), total]
        self.inequalities = [row for row in program.constraints if not row.is_equality]

    def select_premises(
        self, feasible: Rows | None = None, nonnegative: Rows | None = None, complementary: Rows | None = None
    ) -> Premises:
        """Return the equations, and each other kind of condition for the given rows; None means all rows."""
        conditions, disjunctions = list(self.equations), []
        for row in self.inequalities:
            multiplier = make_indexed(row.name, row.shape)
            if feasible is None or row in feasible:
                conditions.append(Condition.from_constraint(row))
            if nonnegative is None or row in nonnegative:
                conditions.append(Condition.from_array(row.shape, -multiplier))
            if complementary is None or row in complementary:
                disjunctions.append(Disjunction(make_box(row.shape), (multiplier, row.g)))
        return Premises(conditions, disjunctions)

    def list_minimal_subsets(self) -> Iterator[Premises]:
        """Yield each condition alone, and each equation with an inequality that shares a variable with it."""
        conditions, disjunctions = self.select_premises()
        yield from (Premises([condition]) for condition in conditions)
        yield from (Premises([], [disjunction]) for disjunction in disjunctions)
        for equation, inequality in product(self.equations, conditions[len(self.equations) :]):
            if list_variables(equation.g, list_variables(inequality.g, self.symbols)):
                yield Premises([equation, inequality])

    def list_local_subsets(self, fixed: Rows, names: set[str]) -> Iterator[Premises]:
        """Yield subsets with only those of the `fixed` rows that constrain the variables `names`.

        A projection formula such as x = max(0, a − ν) needs all conditions on the bounds of x.
        """
        others = [row for row in self.inequalities if row not in fixed]
        bounds = [row for row in fixed if names.issuperset(list_variables(row.g, self.symbols))]
        groups = [bounds, *([row] for row in fixed if row.name in names)]
        for rows in ([*others, *group] for group in groups if 0 < len(group) < len(fixed)):
            yield self.select_premises(rows, rows, rows)


class ClaimProver:
    """`assumptions` are the conditions on the sizes under which the claim's subscripts are in range."""

    def __init__(self, claim: Problem, form: PrimalForm, kkt: KKTConditions, assumptions: Guards) -> None:
        self.form, self.kkt, program = form, kkt, form.program
        epigraph, self.atoms, _, _ = build_epigraph_form(_reserve_names(claim, program), keep_all_pieces=True)
        self.symbols = program.symbols.declare_arrays(epigraph.symbols.shapes).assume_guards(assumptions)
        expander = Expander(replace(self.symbols, shapes=epigraph.symbols.shapes))
        rows = [
            canonicalize_constraint(epigraph, c, expander, _MAX_DEGREE) for c in epigraph.simple_constraints
        ]
        self.divisors = find_divisors(Program(self.symbols, (), Polynomial(), tuple(rows)), self.symbols)
        system = ConstraintSystem(self.symbols, conditions=tuple(map(Condition.from_constraint, rows)))
        goal_names = {constraint.name for constraint in claim.simple_constraints}
        self.is_assignment = _is_assignment(system.conditions, goal_names, claim.symbols)
        for name, (_, polynomial) in form.aliases.items():
            system = system.substitute_array(name, polynomial) if name in system.used_symbols else system
        self.goals = [condition for condition in system.conditions if condition.name in goal_names]
        self.definitions = [condition for condition in system.conditions if condition.name not in goal_names]
        self.variables = {name for name in system.used_symbols if name in program.symbols}
        self.disjunctions, self.skolem_bounds = list[Disjunction](), frozenset[IndexExpression]()
        conditions = {condition.name: condition for condition in system.conditions}
        for atom in self.atoms.values():
            if all(constraint.name in conditions for constraint in atom.constraints):
                self._define_atom(atom.name, [conditions[constraint.name] for constraint in atom.constraints])

    def _define_atom(self, name: str, pieces: Sequence[Condition]) -> None:
        """Add that the atom `name` equals one of `pieces`: for the maximum of an array, at a Skolem index."""
        shape, domain = self.symbols.shapes[name], pieces[0].domain
        if any(piece.domain != domain for piece in pieces):
            return
        skolems = prefix_indices(list_indices(domain), SKOLEM_PREFIX + name)
        first_entry = substitute_guards(domain, dict.fromkeys(skolems, ONE))
        if domain == make_box(shape):
            self.disjunctions.insert(0, Disjunction(domain, tuple(piece.g for piece in pieces)))
        elif not shape and is_implied(self.symbols.assumptions, *first_entry):
            self.skolem_bounds |= substitute_guards(domain, skolems)
            options = tuple(piece.g.substitute(skolems) for piece in pieces)
            self.disjunctions.insert(0, Disjunction(frozenset(), options))

    def can_prove_consistently(
        self, goals: Sequence[Condition], premises: Premises, full_search: bool = False
    ) -> bool:
        """Whether `goals` are proved other than by a contradiction among `premises`."""
        contradictions = [contradiction for goal in goals[:1] for contradiction in list_contradictions(goal)]
        return self.can_prove(goals, premises, full_search) and not (
            contradictions and self.can_prove(contradictions, premises, full_search, any)
        )

    def can_prove(
        self,
        goals: Sequence[Condition],
        premises: Premises,
        full_search: bool = True,
        combine: Callable[[Iterable[bool]], bool] = all,
    ) -> bool:
        """Whether all `goals` follow from `premises`, or with `combine=any` one of them.

        With `full_search`, split into cases on complementarity and on the pieces of each atom.
        """
        disjunctions = [*self.disjunctions, *premises.disjunctions]
        conditions = [*premises.conditions, *self.definitions]
        conditions += [
            Condition(gs[0] * gs[1], Cone.ZERO, domain) for domain, gs in disjunctions if len(gs) == 2
        ]
        normalized = ConstraintSystem(self.symbols).rebuild(Polynomial(), conditions).conditions
        prover = Prover(self.symbols.assume_guards(self.skolem_bounds), normalized, self.divisors)
        if (is_proved := combine(prover.can_prove(goal, full_search) for goal in goals)) or not full_search:
            return is_proved
        prover = replace(prover, unroll=self.form.can_unroll(self.symbols), contexts={})
        lemmas = [lemma for lemma in self._list_lemmas() if _prove_by_cases(prover, lemma, disjunctions)]
        prover = replace(prover, premises=(*prover.premises, *lemmas))
        return combine(
            bool(lemmas and prover.can_prove(goal)) or _prove_by_cases(prover, goal, disjunctions)
            for goal in goals
        )

    def _list_lemmas(self) -> Iterator[Condition]:
        """Yield equations between an atom of the claim and a variable of the primal that may equal it."""
        program = self.form.program
        for name, atom in self.atoms.items():
            shape = self.symbols.shapes[name]
            entry = make_indexed(name, shape)
            # An atom under a sum cannot be split into cases, so it is first compared with each variable.
            is_summed = shape and not any(goal.domain for goal in self.goals)
            for variable in program.variables if is_summed else ():
                if variable.shape == shape and variable.name not in program.auxiliaries:
                    yield Condition.from_array(shape, entry - make_indexed(variable.name, shape), Cone.ZERO)
            for other in program.auxiliaries.values():
                if other.direction == atom.direction and self.symbols.shapes[other.name] == shape:
                    difference = entry - make_indexed(other.name, shape)
                    yield Condition.from_array(shape, difference, Cone.ZERO)
                    # The variable equals its atom only where the multipliers that weight it are nonzero.
                    defining = {constraint.name for constraint in other.constraints}
                    rows = tuple(row for row in program.constraints if row.name not in defining)
                    lagrangian = replace(program, constraints=rows).build_lagrangian()
                    weight = compute_gradient(lagrangian, other.name, program.symbols)
                    if list_variables(weight, self.symbols):
                        yield Condition.from_array(shape, difference * weight, Cone.ZERO)


def _prove_by_cases(prover: Prover, goal: Condition, disjunctions: Sequence[Disjunction]) -> bool:
    prover, goal = prover.skolemize_goal(goal)
    case_counter, variables = count(), list_variables(goal.g, prover.symbols)

    def prove_case(prover: Prover, remaining: Sequence[Sequence[Polynomial]]) -> bool:
        if next(case_counter) > _MAX_CASE_COUNT:
            return False
        # A short search first: a case split is cheaper than a long search that fails.
        if prover.can_prove(goal, full_search=False):
            return True
        if not remaining:
            return prover.can_prove(goal)
        return all(prove_case(replace(prover, zeros=(*prover.zeros, g)), remaining[1:]) for g in remaining[0])

    splits = list(_instantiate_disjunctions(disjunctions, prover.symbols.assumptions))
    splits.sort(key=lambda options: not any(list_variables(option, variables) for option in options))
    return prove_case(prover, splits)


def _instantiate_disjunctions(
    disjunctions: Sequence[Disjunction], assumptions: Guards
) -> Iterator[list[Polynomial]]:
    """Yield the options at the Skolem indices, and at each entry of a short literal axis."""
    for domain, options in disjunctions:
        indices = list_indices(domain)
        values: Iterable[str | int] = list_indices(assumptions, SKOLEM_PREFIX)
        if len(indices) == 1 and all(set(guard.names) <= set(indices) for guard in domain):
            values = range(1, _MAX_CASE_COUNT.bit_length())
        for subscripts in permutations(map(IndexExpression.from_value, values), len(indices)):
            guards = substitute_guards(domain, dict(zip(indices, subscripts, strict=True)))
            if is_implied(assumptions, *guards):
                yield [get_entry(option, subscripts) for option in options]


def _is_assignment(conditions: Sequence[Condition], goal_names: Container[str], symbols: SymbolTable) -> bool:
    """Whether the claim is a linear equation in a single entry of one unknown, or in each entry alone."""
    entries = set()
    for condition in conditions:
        for term in condition.g:
            factors = term.find_factors(symbols)
            is_summed = any(factor.has_index(index) for factor in factors for index in term.indices)
            is_linear_goal = condition.name in goal_names and condition.is_equality and len(factors) == 1
            if factors and (is_summed or not is_linear_goal):
                return False
            entries.update(factors)
    return len(entries) == 1


def _reserve_names(claim: Problem, program: Program) -> Problem:
    """Return `claim` with every name of `program` in use, so that generated names differ from them.

    Givens become variables, so that max(a, 0) is split into cases too, unless `program` has such data.
    """
    calls = (symbol for symbol in program.build_lagrangian().symbol_names if isinstance(symbol, Call))
    if not any(get_atom(symbol.function).is_piecewise_linear for symbol in calls):
        givens = [
            Variable(given.name, given.shape) for given in claim.givens if given.name not in claim.sizes
        ]
        sizes = tuple(given for given in claim.givens if given.name in claim.sizes)
        claim = replace(claim, givens=sizes, variables=(*claim.variables, *givens))
    unused = (name for name in program.symbols.shapes if name not in claim.names)
    placeholders = (Constraint(name, Relation((ZERO, ZERO), "==")) for name in unused)
    return replace(claim, constraints=(*claim.constraints, *placeholders))
