"""`Problem`: an optimization problem as stated. A derived dual is also a `Problem`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from dualbench.algebra.symbol_table import SymbolTable
from dualbench.errors import DualbenchError, SourceLocation, suggest_name
from dualbench.expressions.declarations import Constraint, Given, Variable
from dualbench.expressions.frozen_dict import FrozenDict
from dualbench.expressions.indices import ONE, Range, Shape, format_shape, make_axis_ranges, make_index
from dualbench.expressions.kernels import Kernel
from dualbench.expressions.naming import CHAIN_SUFFIXES, EQUALITY_STEMS, INEQUALITY_STEMS, NameGenerator
from dualbench.expressions.scoping import Scope
from dualbench.expressions.shapes import ShapeInference
from dualbench.expressions.syntax_tree import Apply, Expr, collect_names, list_index_expressions, walk_tree
from dualbench.printing.notation import Notation
from dualbench.printing.statement import build_statement
from dualbench.printing.steps import Step

MINIMIZE, MAXIMIZE = "minimize", "maximize"


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """Construct with `validate_problem(Problem(...))`, unless names and shapes are known to be valid.

    A value in `data` is a Fraction, nested tuples of Fractions, or any given value that `solve` accepts.
    `location` is that of the objective. Each bound in a declaration is one of the `constraints`.
    """

    givens: tuple[Given, ...]
    variables: tuple[Variable, ...]
    sense: str
    objective: Expr
    constraints: tuple[Constraint, ...] = ()
    kernel: Kernel | None = None
    data: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    description: str = ""
    location: SourceLocation | None = None
    data_locations: Mapping[str, SourceLocation] = field(default_factory=dict)
    # For a problem built from sympy: the sympy object of each name.
    originals: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("data", "data_locations"):
            object.__setattr__(self, name, FrozenDict(getattr(self, name)))

    def iter_expressions(self) -> Iterator[Expr]:
        yield self.objective
        for constraint in self.constraints:
            yield from constraint.relation.sides

    @cached_property
    def simple_constraints(self) -> tuple[Constraint, ...]:
        """The constraints with chains split: one for each multiplier."""
        return tuple(simple for constraint in self.constraints for simple in constraint.split_chain())

    @cached_property
    def sizes(self) -> tuple[str, ...]:
        """The names in declared shapes, and the scalar givens used in a subscript, range or condition."""
        shapes = [given.shape for given in self.givens] + [variable.shape for variable in self.variables]
        nodes = (node for expr in self.iter_expressions() for node in walk_tree(expr))
        uses = [index_expr for node in nodes for index_expr in list_index_expressions(node)]
        uses += [bound for c in self.constraints for r in c.relation.ranges for bound in (r.lower, r.upper)]
        scalars = {given.name for given in self.givens if not given.shape}
        names = [name for shape in shapes for extent in shape for name in extent.names]
        return tuple(dict.fromkeys(names + [name for use in uses for name in use.names if name in scalars]))

    @cached_property
    def symbols(self) -> SymbolTable:
        """The symbol table of the givens, sizes and variables. Every size is assumed to be at least 1."""
        givens = {given.name: given for given in self.givens}
        shapes = dict.fromkeys(self.sizes, Shape()) | {given.name: given.shape for given in self.givens}
        shapes |= {variable.name: variable.shape for variable in self.variables}
        assumptions = frozenset(make_index(size) - 1 for size in self.sizes)
        return SymbolTable(shapes, givens, frozenset(self.sizes), assumptions)

    @cached_property
    def infer_shape(self) -> ShapeInference:
        return ShapeInference(self.symbols.shapes)

    @cached_property
    def names(self) -> frozenset[str]:
        """Every name in use, including indices."""
        indices = (r.index for constraint in self.constraints for r in constraint.relation.ranges)
        multipliers = (constraint.name for constraint in (*self.constraints, *self.simple_constraints))
        used_names = collect_names(*self.iter_expressions())
        return frozenset(self.symbols.shapes).union(used_names, indices, multipliers)

    def get_multiplier_ranges(self, constraint: Constraint) -> tuple[Range, ...]:
        """Return the multiplier's axes: the `for` clauses of `constraint`, then its relation's axes."""
        shape = self.infer_shape.broadcast_shapes(constraint.relation.sides, constraint.location)
        return constraint.relation.ranges + make_axis_ranges(shape, "!")

    @cached_property
    def _multiplier_ranges(self) -> dict[str, tuple[Range, ...]]:
        return {simple.name: self.get_multiplier_ranges(simple) for simple in self.simple_constraints}

    @cached_property
    def multiplier_shapes(self) -> dict[str, Shape]:
        return {name: tuple(r.extent for r in ranges) for name, ranges in self._multiplier_ranges.items()}

    @cached_property
    def notation(self) -> Notation:
        nodes = (node for expr in self.iter_expressions() for node in walk_tree(expr))
        uses_matrices = any(isinstance(node, Apply) and node.operator in ("@", "T", "inv") for node in nodes)
        origins = {name: tuple(r.lower for r in ranges) for name, ranges in self._multiplier_ranges.items()}
        return Notation(
            {**self.symbols.shapes, **self.multiplier_shapes},
            {name: origin for name, origin in origins.items() if any(lower != ONE for lower in origin)},
            uses_matrices=uses_matrices and not self.kernel,
            kernel_on=self.kernel.matrix_name if self.kernel else "",
        )

    def build_statement(self, title: str, notation: Notation | None = None, labels: bool = True) -> Step:
        """Return the problem in textbook form. With `labels`, constraints show their multipliers."""
        notation = notation or self.notation
        parts = self.givens, self.variables, self.sense, self.objective, self.constraints, self.kernel
        return Step(title, build_statement(*parts, notation, labels=labels), notation)

    def __repr__(self) -> str:
        return str(self.build_statement(self.name or "Problem"))

    def _repr_markdown_(self) -> str:
        return self.build_statement(self.name or "Problem")._repr_markdown_()

    def replace_kernel(self, kernel: Kernel) -> Problem:
        """Return this problem with `kernel`, by default on the previous matrix, the only matrix, or X."""
        matrices = [given.name for given in self.givens if len(given.shape) == 2]
        default_matrix = matrices[0] if len(matrices) == 1 else "X"
        matrix_name = kernel.matrix_name or (self.kernel and self.kernel.matrix_name) or default_matrix
        problem = replace(self, kernel=replace(kernel, matrix_name=matrix_name))
        _validate_kernel(problem)
        return problem


def require_problem(problem: object) -> None:
    if not isinstance(problem, Problem):
        remedy = 'Get one from load("svc"), load(path), parse(text) or derive(problem).dual.'
        raise DualbenchError(f"expected a Problem, not a {type(problem).__name__}", remedy)


def validate_problem[P: Problem](problem: P) -> P:
    """Validate the names and shapes of `problem`, and return it with every constraint named."""
    scope = Scope(_classify_names(problem))
    resolve_relation = scope.resolve_relation
    resolved = [replace(c, relation=resolve_relation(c.relation, c.location)) for c in problem.constraints]
    objective = scope.resolve_expression(problem.objective, problem.location)
    problem = replace(problem, objective=objective, constraints=_name_constraints(resolved, problem.names))
    if shape := problem.infer_shape(problem.objective):
        cause = f"the objective must be a single number, but its shape is {format_shape(shape)}"
        raise DualbenchError(cause, "Reduce it with sum(...), dot or norm(...)^2.", problem.location)
    for constraint in problem.constraints:
        problem.get_multiplier_ranges(constraint)
    _validate_kernel(problem)
    settable = [*problem.symbols.givens, *problem.sizes]
    for name in problem.data:
        if name not in settable:
            remedy = suggest_name(name, settable) + "Data are for givens and sizes."
            raise DualbenchError(f"'{name}' is not a given", remedy, problem.data_locations.get(name))
    return problem


def _classify_names(problem: Problem) -> dict[str, str]:
    scalars = {given.name for given in problem.givens if not given.shape}
    kinds = {size: "size" for size in problem.sizes if size not in scalars}

    def declare_name(name: str, kind: str, location: SourceLocation | None) -> None:
        if name in kinds:
            remedy = "Givens, sizes, variables and constraints need distinct names."
            raise DualbenchError(f"'{name}' is already the name of a {kinds[name]}", remedy, location)
        kinds[name] = kind

    for given in problem.givens:
        declare_name(given.name, "size" if given.name in problem.sizes else "given", given.location)
        if given.structure and (len(given.shape) < 2 or given.shape[-1] != given.shape[-2]):
            cause = f"{given.name} is {format_shape(given.shape)}, so it cannot be {given.structure}"
            raise DualbenchError(cause, "Declare it square, as in Q[n, n].", given.location)
    for variable in problem.variables:
        declare_name(variable.name, "variable", variable.location)
    for constraint in problem.constraints:
        for simple in constraint.split_chain() if constraint.name else ():
            declare_name(simple.name, "multiplier", simple.location)
    return kinds


def _name_constraints(constraints: list[Constraint], used_names: frozenset[str]) -> tuple[Constraint, ...]:
    name_generator = NameGenerator(used_names)
    for operators, stems in ((("<=", ">="), INEQUALITY_STEMS), (("==",), EQUALITY_STEMS)):
        unnamed = [k for k, c in enumerate(constraints) if not c.name and c.relation.operator in operators]
        names = name_generator.generate_series(stems, len(unnamed), CHAIN_SUFFIXES)
        for k, name in zip(unnamed, names, strict=True):
            constraints[k] = replace(constraints[k], name=name, is_unnamed=True)
    return tuple(constraints)


def _validate_kernel(problem: Problem) -> None:
    if problem.kernel and len(problem.symbols.givens.get(problem.kernel.matrix_name, Given("")).shape) != 2:
        cause = f"a kernel acts on the rows of a given matrix, and '{problem.kernel.matrix_name}' is not one"
        remedy = "Declare one, as in given X[n, d], and write: kernel rbf(gamma=1) on X."
        raise DualbenchError(cause, remedy, problem.kernel.location)
