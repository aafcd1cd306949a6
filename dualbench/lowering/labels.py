"""Alignment of pandas objects by label. pandas is not imported: such an object implies it is loaded."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from dualbench.errors import DualbenchError, locate_errors
from dualbench.model.normalization import get_program
from dualbench.model.problem import Problem
from dualbench.model.roles import Axis, find_paired_axes

_MAX_SHOWN_LABELS = 5


class _LabelledAxis(NamedTuple):
    """Axis number `axis` of the pandas object `name`."""

    name: str
    axis: int
    labels: Any

    @property
    def is_default(self) -> bool:
        return bool(self.labels.equals(sys.modules["pandas"].RangeIndex(len(self.labels))))

    def is_positional_for(self, other: _LabelledAxis) -> bool:
        return self.is_default and set(self.labels) != set(other.labels)


def is_labelled(value: Any) -> bool:
    """Return True for a Series, a DataFrame, or a list of Series, which are the rows of a matrix."""
    if (pandas := sys.modules.get("pandas")) is None:
        return False
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(row, pandas.Series) for row in value)
    return isinstance(value, (pandas.Series, pandas.DataFrame))


def _stack_rows(name: str, value: Any) -> Any:
    """Return a list of Series as a DataFrame with the columns in the first one's order."""
    if not (isinstance(value, list | tuple) and is_labelled(value)):
        return value
    axes = [_LabelledAxis(f"{name}[{k}]", 0, row.index) for k, row in enumerate(value, 1)]
    rows = [_reorder_axis(row, axis, axes[0]).tolist() for row, axis in zip(value, axes, strict=True)]
    if any(len(row) != len(rows[0]) for row in rows):
        raise DualbenchError(f"the rows of {name} differ in length", "Give a rectangular array.")
    return sys.modules["pandas"].DataFrame(rows, columns=axes[0].labels)


def align_to_problem(problem: Problem, arrays: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `arrays`, the values of givens, variables or multipliers, with equal sizes in one order.

    Givens come first, in the order of their declaration.
    """
    if not any(map(is_labelled, arrays.values())):
        return arrays
    program = get_program(problem)
    shapes = {name: shape for name, shape in program.symbols.shapes.items() if name in arrays}
    # A literal extent does not identify an axis, so the indices in the formulas group such axes.
    groups: dict[Axis, frozenset[Axis]] = {}
    for axes in find_paired_axes(program):
        group = frozenset(axes).union(*(groups.get(axis, ()) for axis in axes))
        groups.update(dict.fromkeys(group, group))

    def get_size(name: str, axis: int) -> Hashable:
        extent = shapes[name][axis]
        return extent if extent.names else (extent, groups.get((name, axis), (name, axis)))

    with locate_errors(problem.givens[0].location if problem.givens else None):
        return align_by_label(arrays, {name: len(shape) for name, shape in shapes.items()}, get_size)


def align_by_label(
    arrays: Mapping[str, Any], ranks: Mapping[str, int], get_size: Callable[[str, int], Hashable]
) -> dict[str, Any]:
    """Reorder pandas objects so that axes for which `get_size(name, axis)` is equal have equal labels.

    The first array in `ranks` with labels fixes their order. A default index 0, 1, … is aligned only with a
    permutation of itself; otherwise it counts as no labels, and its entries are taken by position.
    """
    aligned = {name: _stack_rows(name, value) for name, value in arrays.items()}
    axes_by_size: dict[Hashable, list[_LabelledAxis]] = {}
    for name, rank in ranks.items():
        for declared_axis, axis in enumerate(_list_axes(name, aligned[name], rank)):
            axes_by_size.setdefault(get_size(name, declared_axis), []).append(axis)
    for axes in axes_by_size.values():
        reference = next((axis for axis in axes if not axis.is_default), axes[0])
        for axis in axes:
            aligned[axis.name] = _reorder_axis(aligned[axis.name], axis, reference)
    return aligned


def align_rows(X: Any, name: str, value: Any) -> Any:
    """Return `value`, which has an entry for each row of `X`, in the order of those rows."""
    if not (is_labelled(X) and is_labelled(value)) or {list, tuple} & {type(X), type(value)}:
        return value
    reference, axis = _LabelledAxis("X", 0, X.index), _LabelledAxis(name, 0, value.index)
    return value if reference.is_positional_for(axis) else _reorder_axis(value, axis, reference)


def get_column_labels(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return the column labels of each DataFrame in `arrays`."""
    return {name: value.columns for name, value in arrays.items() if is_labelled(value) and value.ndim == 2}


def align_columns(points: Any, name: str, column_labels: Mapping[str, Any]) -> Any:
    """Return `points`, one or several rows like those of the given `name`, in its order of columns."""
    labels, points = column_labels.get(name), _stack_rows("points", points)
    # A Series beside a single column has an entry for each point.
    if labels is None or not is_labelled(points) or (points.ndim == 1 and len(labels) == 1):
        return points
    reference = _LabelledAxis(name, 1, labels)
    axis = _LabelledAxis("points", points.ndim - 1, points.axes[-1])
    return points if reference.is_default else _reorder_axis(points, axis, reference)


def _reorder_axis(value: Any, axis: _LabelledAxis, reference: _LabelledAxis) -> Any:
    if axis.labels.equals(reference.labels) or axis.is_positional_for(reference):
        return value
    return value.take(_find_order(axis, reference), axis=axis.axis)


def _list_axes(name: str, value: Any, rank: int) -> list[_LabelledAxis]:
    """Return the axes of `value`. Extra axes of length 1 are dropped from the end, as in `to_array`."""
    axes = [_LabelledAxis(name, *axis) for axis in enumerate(value.axes)] if is_labelled(value) else []
    for axis in axes[::-1]:
        if len(axes) > rank and len(axis.labels) == 1:
            del axes[axis.axis]
    return axes if len(axes) == rank else []


def _find_order(axis: _LabelledAxis, reference: _LabelledAxis) -> list[int]:
    """Return the position in `axis` of each label of `reference`."""
    names = [f"the {('index', 'columns')[side.axis]} of {side.name}" for side in (reference, axis)]
    indexes = reference.labels, axis.labels
    unmatched = [
        f"{_format_labels(list(labels))} only in {name}"
        for name, index, other in zip(names, indexes, indexes[::-1], strict=True)
        if len(labels := index.to_flat_index().difference(other.to_flat_index(), sort=False))
    ]
    if unmatched:
        cause = f"the labels of one size differ: {'; '.join(unmatched)}"
        raise DualbenchError(cause, "Give both the same labels, or pass .to_numpy() to pair by position.")
    for name, labels in zip(names, indexes, strict=True):
        if not labels.is_unique:
            repeated = _format_labels(list(labels[labels.duplicated()].unique()))
            cause = f"{names[1]} cannot be aligned with {names[0]}, since {name} repeats {repeated}"
            raise DualbenchError(cause, "Make the labels unique, or pass .to_numpy() to pair by position.")
    return axis.labels.get_indexer(reference.labels).tolist()


def _format_labels(labels: Sequence[Any]) -> str:
    text = ", ".join(repr(x) if isinstance(x, str) else str(x) for x in labels[:_MAX_SHOWN_LABELS])
    return text + (f" and {len(labels) - _MAX_SHOWN_LABELS:,} more" if labels[_MAX_SHOWN_LABELS:] else "")
