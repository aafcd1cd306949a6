"""The name and the displayed index of each entry of x and y, and the display of the active set."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping

import numpy as np

from dualbench.expressions.indices import IndexExpression
from dualbench.expressions.syntax_tree import make_subscript
from dualbench.lowering.matrices import Layout
from dualbench.model.problem import Problem
from dualbench.printing.formulas import format_formula
from dualbench.printing.notation import Notation
from dualbench.rendering.numbers import MAX_ENTRIES, format_entry, format_list
from dualbench.rendering.sections import Section
from dualbench.solvers.records import Array

# For each declared inequality, whether it holds with equality: a bool, or a mask for a family.
type ActiveSet = Mapping[str, Array | bool]


class VectorLabels:
    """The labels of the entries of one vector, x or y."""

    def __init__(self, layout: Layout, notation: Notation, sizes: Mapping[str, int]) -> None:
        self.layout, self._notation, self._sizes = layout, notation, sizes
        self._names = list(layout.blocks)
        self._starts = [block.start for block in layout.blocks.values()]

    def locate_entry(self, offset: int) -> tuple[str, int]:
        """Return the name of the array that contains `offset`, and the offset within that array."""
        k = bisect_right(self._starts, offset) - 1
        return self._names[k], offset - self._starts[k]

    def get_label(self, offset: int) -> tuple[str, tuple[int, ...]]:
        """Return the name and the index at `offset`: the values of loop variables, then 1-based indices."""
        name, flat_index = self.locate_entry(offset)
        index = np.unravel_index(flat_index, self.layout.blocks[name].extents)
        origins = [origin.evaluate(self._sizes) for origin in self._notation.origins.get(name, ())]
        return name, tuple(int(k) + (origins[axis] if origins else 1) for axis, k in enumerate(index))

    def format_label(self, offset: int) -> str:
        """Return the entry at `offset` in the syntax of the language, such as alpha[2]."""
        return format_entry(*self.get_label(offset))

    def format_symbol(self, offset: int) -> str:
        """Return the printed symbol of the entry at `offset`, such as α₂."""
        name, index = self.get_label(offset)
        entry = make_subscript(name, map(IndexExpression.from_value, index))
        return format_formula(entry, Notation(self._notation.shapes))

    def iter_labels(self, name: str, mask: Array | bool) -> Iterable[str]:
        """Format the entries of the array `name` where `mask` is True."""
        return map(self.format_label, map(int, self.layout.blocks[name].start + np.flatnonzero(mask)))


def split_active_set(problem: Problem, rows: Layout, is_active: Array) -> ActiveSet:
    masks = rows.split_vector(np.asarray(is_active, bool))
    names = (row.name for row in problem.simple_constraints if row.relation.operator != "==")
    return {name: masks[name] if masks[name].ndim else bool(masks[name]) for name in names}


def build_active_section(active: ActiveSet, labels: VectorLabels) -> Section:
    """List the active scalar constraints on one line, and each family on its own line."""
    scalars = [name for name, mask in active.items() if mask is True]
    families = [(name, mask) for name, mask in active.items() if not isinstance(mask, bool) and mask.any()]
    lines = [format_list(scalars, len(scalars))] if scalars else []
    for name, mask in families[:MAX_ENTRIES]:
        if (count := int(mask.sum())) == mask.size > 1:
            lines.append(f"{name}: all {count:,} entries")
        else:
            total = f", out of {mask.size:,}" if count > MAX_ENTRIES else ""
            lines.append(format_list(labels.iter_labels(name, mask), count) + total)
    if len(families) > MAX_ENTRIES:
        lines.append(f"and entries of {len(families) - MAX_ENTRIES:,} more families")
    return Section("Active constraints", lines or ["No inequality holds with equality."] * bool(active))
