"""State and helpers that the steps of one derivation share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from dualbench.algebra.polynomial import Polynomial, Term
from dualbench.derivation.regrouping.regrouper import Regrouper, SortKey
from dualbench.duality.elimination import list_literal_positions
from dualbench.duality.records import (
    RIGHT_HAND_SIDE,
    Dual,
    Formula,
    KernelForm,
    SolvedVariable,
    make_square_name,
)
from dualbench.expressions.naming import NameGenerator
from dualbench.expressions.origins import Origin, Role
from dualbench.expressions.syntax_tree import (
    ZERO,
    Expr,
    Relation,
    collect_names,
    list_index_expressions,
    make_subscript,
)
from dualbench.model.problem import Problem
from dualbench.model.program import Program, get_entry, make_indexed, substitute_array
from dualbench.printing.notation import Line, Notation, Phrase
from dualbench.printing.steps import Step

_BOUND_ALIASES = ("mu", "eta", "rho", "kappa", "theta", "omega", "zeta")


@dataclass(frozen=True, eq=False)
class DerivationContext:
    """`rewritten` is the primal with variables for its atoms and residuals; `program` is its normal form."""

    primal: Problem
    rewritten: Problem
    program: Program
    dual: Dual
    dual_problem: Problem
    regrouper: Regrouper
    kernel: KernelForm | None

    @cached_property
    def notation(self) -> Notation:
        shapes, origins = self.regrouper.symbols.shapes, self.regrouper.style.origins
        return replace(
            self.rewritten.notation, shapes=shapes, origins=origins, aliases=self._choose_aliases()
        )

    def _choose_aliases(self) -> dict[str, str]:
        """Choose a Greek letter for each declared bound. Those of xi_plus and xi_minus share one."""
        origins = (Origin(role, v.name) for v in self.program.variables for role in (Role.LOWER, Role.UPPER))
        by_name = {origin.name: origin for origin in origins}
        bounds = [by_name[c.name] for c in self.rewritten.constraints if c.is_bound]
        stems = [Role.MINUS.strip_suffix(Role.PLUS.strip_suffix(bound.parent)) for bound in bounds]
        keys = [bound._replace(parent=stem) for bound, stem in zip(bounds, stems, strict=True)]
        keys = [key if keys.count(key) == 2 else bound for key, bound in zip(keys, bounds, strict=True)]
        distinct, suffixes = list(dict.fromkeys(keys)), ("", Role.PLUS.suffix, Role.MINUS.suffix)
        namer = NameGenerator([*self.rewritten.names, *self.dual_problem.names])
        if len(distinct) > 2:
            letters = namer.generate_series(_BOUND_ALIASES, len(distinct), suffixes)
        else:
            letters = [namer.generate_name(*_BOUND_ALIASES, suffixes=suffixes) for _ in distinct]
        return {
            bound.name: letters[distinct.index(key)] + bound.parent.removeprefix(key.parent)
            for bound, key in zip(bounds, keys, strict=True)
        }

    @cached_property
    def solutions(self) -> dict[str, SolvedVariable]:
        return {solution.name: solution for solution in self.dual.solved}

    def make_step(self, title: str, lines: Iterable[Line], *explanation: str | Expr | Relation) -> Step:
        return Step(title, tuple(lines), self.notation, explanation)

    def build_equations(
        self, name: str, formula: Formula, order: SortKey | None = None
    ) -> Iterator[Relation]:
        """Yield `name` = `formula`; entry by entry for a short array whose entries differ in form."""
        shape, polynomial = formula
        is_piecewise = shape and any(term.guards and not term.sum_depth for term in polynomial)
        if is_piecewise and (positions := list_literal_positions(shape)):
            for at in positions:
                value = self.regrouper.build_expression(get_entry(polynomial, at), order)
                yield Relation((make_subscript(name, at), value), "==")
        else:
            sides, ranges = self.regrouper.build_arrays([make_indexed(name, shape), polynomial], shape, order)
            yield Relation(sides, "==", ranges)

    def factor_solution(self, name: str, final: bool = False) -> Formula:
        """Return x = Q⁻¹(Aᵀλ − c), not Q⁻¹Aᵀλ − Q⁻¹c. If `final`, in the dual's variables."""
        solution = self.solutions[name]
        shape, _ = expanded = self.dual.primal_dual_map[name] if final else solution.formula
        factored, right_side = solution.factored or (Polynomial(), Polynomial())
        if final:
            _, right_side = self.dual.squares.get(make_square_name(name), ((), Polynomial()))
        if len(self.regrouper.factor_terms(right_side)) < 2 or [*factored.symbol_names] == [RIGHT_HAND_SIDE]:
            return expanded
        group = self.regrouper.add_group(Formula(shape, right_side))
        return Formula(shape, substitute_array(factored, RIGHT_HAND_SIDE, shape, group))

    def order_variables_first(self, term: Term) -> tuple[object, ...]:
        """Return a sort key for the order of Qx + c − Aᵀλ: variables, then data, then multipliers."""
        names = [factor.symbol for factor in term.factors if self.regrouper.is_variable(factor.symbol)]
        has_variable = any(name in self.rewritten.symbols for name in names)
        return 0 if has_variable else 2 if names else 1, self.regrouper.get_term_order(term)

    def append_zero_note(self, lines: Sequence[Line]) -> tuple[Line, ...]:
        """Return `lines` and a note on the out-of-range multiplier entries that they take as zero."""
        formulas = [part for line in lines for part in line.body if not isinstance(part, str)]
        used = collect_names(*(e for f in formulas for e in (f.sides if isinstance(f, Relation) else [f])))
        zeros, get_order = self.regrouper.implicit_zeros, self.regrouper.style.get_order
        entries = [entry for entry, name in zeros.items() if name in used]
        entries.sort(key=lambda entry: (get_order(zeros[entry]), list_index_expressions(entry)))
        equations = [Relation((entry, ZERO), "==") for entry in entries]
        return (*lines, Line(join_formulas(equations), ("where",))) if equations else tuple(lines)


def join_formulas(formulas: Iterable[Expr | Relation]) -> Phrase:
    """Join `formulas` as "a, b and c"."""
    *others, last = formulas
    phrase = [part for formula in others for part in (formula, ", ")]
    return (*phrase[:-1], " and ", last) if others else (last,)
