"""Binding of data to a problem: size inference, and validation of every declared property."""

from collections.abc import Container, Iterable, Mapping
from functools import lru_cache
from itertools import repeat
from typing import Any

from scipy import sparse

from dualbench.errors import DualbenchError, SourceLocation, locate_errors, suggest_name
from dualbench.expressions.declarations import Given, Variable
from dualbench.expressions.indices import IndexExpression, format_shape
from dualbench.expressions.inequalities import is_empty
from dualbench.lowering.assembly import MatrixSum
from dualbench.lowering.compiler import Compiler
from dualbench.lowering.conversion import find_original, to_array
from dualbench.lowering.infinite_bounds import add_row_masks, mask_absent_rows
from dualbench.lowering.labels import align_to_problem, get_column_labels
from dualbench.lowering.matrices import PLAN_CACHE_SIZE, CoefficientPlan, Layout, NamedArray
from dualbench.lowering.properties import repair_gram_matrix, repair_quadratic_forms, validate_given
from dualbench.lowering.values import MAX_ENTRY_COUNT, PlanKey, Values
from dualbench.model.problem import Problem
from dualbench.model.program import Program, SignCondition
from dualbench.model.roles import find_bound_givens
from dualbench.solvers.operators import ROUNDING
from dualbench.solvers.records import Matrix

# The name of a given, a declared extent of it, and the length of that axis in the data.
_Axis = tuple[str, IndexExpression, int]
_RANK_NAMES = {0: "a single number", 1: "a vector", 2: "a matrix"}


def bind_program(
    problem: Problem, program: Program, data: Mapping[str, Any] | None, exact: bool = False
) -> tuple[Program, Values]:
    """Bind `data`, which may hold infinite bounds or rounded matrices, and adapt `program` to the values."""
    bound_names = find_bound_givens(program)
    values = _DataBinder(problem, data).bind_values(exact, bound_names)
    if not exact:
        if problem.kernel and problem.kernel.is_precomputed:
            repair_gram_matrix(problem.kernel.matrix_name, values)
        repair_quadratic_forms(program, values)
    add_row_masks(program, values, bound_names)
    return mask_absent_rows(program, values), values


def bind_data(problem: Problem, data: Mapping[str, Any] | None = None, exact: bool = False) -> Values:
    """Return `problem.data`, overridden by `data`, as validated finite arrays and inferred sizes."""
    return _DataBinder(problem, data).bind_values(exact, ())


def align_point(
    problem: Problem, data: Mapping[str, Any] | None, point: Mapping[str, Any]
) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Return `data` and the variables and multipliers in `point`, with their labels in one order."""
    data = _as_mapping(data)
    aligned = align_to_problem(problem, {**point, **problem.data, **data})
    return {name: aligned[name] for name in data}, {name: aligned[name] for name in point}


def _as_mapping(data: Any) -> Mapping[str, Any]:
    if data is None:
        return {}
    if not hasattr(data, "keys"):
        cause = f"the data are of type {type(data).__name__}"
        raise DualbenchError(cause, 'Give a mapping from names to values, such as {"C": 1}.')
    return dict(data)


class _DataBinder:
    def __init__(self, problem: Problem, data: Mapping[str, Any] | None) -> None:
        self.problem, self.data, self.symbols = problem, _as_mapping(data), problem.symbols
        self.arrays: dict[str, Matrix] = {}
        self.sizes: dict[str, int] = {}
        # The name of the value that determined each size.
        self.size_sources: dict[str, str] = {}

    def bind_values(self, exact: bool, bound_names: Container[str]) -> Values:
        """Only the givens in `bound_names` may have infinite entries."""
        inputs, originals = align_to_problem(self.problem, {**self.problem.data, **self.data}), {}
        for name, value in inputs.items():
            array = self.arrays[name] = self._convert_input(name, value, exact, name in bound_names)
            if not (exact or name in self.symbols.sizes or (original := find_original(value, array)) is None):
                originals[name] = original
        self._require_values((name for name in self.symbols.givens if name not in self.symbols.sizes), inputs)
        self._infer_sizes()
        sparse_names = frozenset(name for name, array in self.arrays.items() if sparse.issparse(array))
        sizes = tuple((name, self.sizes[name]) for name in self.problem.sizes)
        plan_key = PlanKey(sizes, sparse_names, exact)
        values = Values(self.arrays | plan_key.make_size_arrays(), plan_key)
        values.originals, values.column_labels = originals, get_column_labels(inputs)
        for given in self.problem.givens:
            with locate_errors(self._find_location(given.name)):
                array = validate_given(given, values[given.name], plan_key, values.notes)
            values.replace_array(given.name, array)
        return values

    def _find_location(self, name: str) -> SourceLocation | None:
        """Return the location of the file's value of `name` if it is used, or else of the declaration."""
        if name not in self.data and name in self.problem.data_locations:
            return self.problem.data_locations[name]
        if name in self.symbols.givens:
            return self.symbols.givens[name].location
        declarations: list[Given | Variable] = [*self.problem.givens, *self.problem.variables]
        return next((d.location for d in declarations if any(name in e.names for e in d.shape)), None)

    def _convert_input(self, name: str, value: Any, exact: bool, allows_infinity: bool) -> Matrix:
        if name not in self.symbols.givens and name not in self.symbols.sizes:
            valid_names = list(dict.fromkeys([*self.symbols.givens, *self.problem.sizes]))
            kind = "a variable, not a given" if name in self.symbols else "not a given of this problem"
            remedy = f"Data are for {', '.join(valid_names)}." if valid_names else "It takes no data."
            raise DualbenchError(f"'{name}' is {kind}", suggest_name(str(name), valid_names) + remedy)
        shape = self.symbols.shapes[name]
        with locate_errors(self._find_location(name)):
            array = to_array(name, value, len(shape), exact, allows_infinity)
            if array.ndim != len(shape):
                actual = f"has shape {list(array.shape)}" if array.ndim else "is a single number"
                cause = f"{name} is declared {format_shape(shape)}, but its value {actual}"
                remedy = f"Give {_RANK_NAMES.get(len(shape), f'an array with {len(shape)} axes')}."
                raise DualbenchError(cause, remedy)
        return array

    def _require_values(self, names: Iterable[str], present: Container[str]) -> None:
        if missing := [name for name in names if name not in present]:
            cause = f"no value for {', '.join(missing)}"
            remedy = f"Add it under 'data' in the file, or pass it, as in --set {missing[0]}=VALUE."
            raise DualbenchError(cause, remedy, self._find_location(missing[0]))

    def _infer_sizes(self) -> None:
        """Set every size. The caller's data take precedence over a size in the file's data."""
        size_names, pending = self.symbols.sizes, list[_Axis]()
        for name in sorted(self.arrays, key=lambda name: (name not in self.data, name not in size_names)):
            if name not in size_names:
                pending += zip(repeat(name), self.symbols.shapes[name], self.arrays[name].shape)
            elif name not in self.sizes:
                self._set_size(name, self.arrays[name].item(), name)
            while (unresolved := [axis for axis in pending if not self._resolve_axis(*axis)]) != pending:
                pending = unresolved
        self._require_values(self.problem.sizes, self.sizes)

    def _set_size(self, size: str, value: Any, source: str) -> None:
        if value % 1 or not 1 <= value <= MAX_ENTRY_COUNT:
            origin = "the size" if source == size else f"by the shape of {source}, the size"
            text = f"{value:.15g}" if isinstance(value, float) else str(value)[:40]
            remedy = f"A size is an integer from 1 to {MAX_ENTRY_COUNT:,}."
            raise DualbenchError(f"{origin} {size} is {text}", remedy, self._find_location(source))
        self.sizes[size], self.size_sources[size] = int(value), source

    def _resolve_axis(self, name: str, extent: IndexExpression, length: int) -> bool:
        """Solve `extent` = `length` for one size, or check it. Return False if several are unknown."""
        match [size for size in extent.names if size not in self.sizes]:
            case [size]:
                remainder = length - extent.evaluate({**self.sizes, size: 0})
                self._set_size(size, remainder / extent.get_coefficient(size), name)
            case [_, _, *_]:
                return False
            case [] if max(extent.evaluate(self.sizes), 0) != length:
                raise self._make_shape_error(name, extent)
        return True

    def _make_shape_error(self, name: str, extent: IndexExpression) -> DualbenchError:
        declared, actual = format_shape(self.symbols.shapes[name]), list(self.arrays[name].shape)
        cause, remedy = f"{name} is declared {declared} and has shape {actual}", "Make the shapes agree."
        for k, size in enumerate(extent.names):
            source = self.size_sources[size]
            origin = "" if source == size else f" by the shape of {source}"
            cause += f"{' and' if k else ', but'} {size} is {self.sizes[size]}{origin}"
            if name not in self.data and source in self.data:
                remedy = f"That {name} is the file's default: give one that fits."
        return DualbenchError(cause, remedy, self._find_location(name))


def check_program(program: Program, values: Values) -> None:
    """Raise if a subscript is out of range at the sizes of `values`, or a sign condition fails on them."""
    for condition, matrix in _compile_checks(program, values.plan_key):
        if values.is_exact:
            is_violated = any(entry < 0 for entry in matrix.assemble_exactly(values).values())
        else:
            entries = matrix.assemble_matrix(values)[0].data
            is_violated = (entries < -ROUNDING * entries.max(initial=0)).any()
        if is_violated:
            remedy = "The problem is not convex on these data. Check their signs."
            raise DualbenchError(condition.cause, remedy, condition.location)


@lru_cache(maxsize=PLAN_CACHE_SIZE)
def _compile_checks(program: Program, plan_key: PlanKey) -> list[tuple[SignCondition, MatrixSum]]:
    """Run the index bounds checks, which depend on the sizes alone, and compile the sign conditions."""
    sizes = {name: IndexExpression.from_value(size) for name, size in plan_key.sizes}
    for context, required, cause, location in program.bounds_checks:
        if not is_empty(frozenset(guard.substitute(sizes) for guard in (*context, -required - 1))):
            cause += ", at " + ", ".join(f"{name} = {size}" for name, size in plan_key.sizes)
            raise DualbenchError(cause, "Change the range, the subscript or the sizes.", location)
    symbols, compiler, plans = program.symbols, Compiler(program.symbols, plan_key), []
    for condition in program.sign_conditions:
        array = NamedArray("", condition.shape, condition.polynomial, condition.location)
        shapes = ((name, symbols.shapes[name]) for name in array.polynomial.symbol_names if name in symbols)
        plans.append((condition, CoefficientPlan(compiler, [array], Layout(shapes, plan_key)).matrix))
    return plans
