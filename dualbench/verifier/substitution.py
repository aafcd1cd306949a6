"""The KKT conditions with the values of the point substituted, for the entries that are displayed."""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby

import numpy as np

from dualbench.algebra.polynomial import Polynomial
from dualbench.analysis.labels import VectorLabels
from dualbench.analysis.system import CooMatrix, mask_blocks
from dualbench.duality.decision.inference import find_affine_decision
from dualbench.lowering.evaluation import evaluate_polynomial
from dualbench.printing.symbols import SUBSCRIPTS, to_script
from dualbench.rendering.numbers import Scalar
from dualbench.solvers.kkt import COMPLEMENTARITY, DUAL, STATIONARITY
from dualbench.solvers.records import Array
from dualbench.verifier.checked_point import CheckedPoint
from dualbench.verifier.condition_tables import ConditionTable, Relation, Summand

# The limits of a table. A family larger than _MAX_FAMILY_SIZE displays _SAMPLE_COUNT entries that hold.
_MAX_FAILURES, _MAX_LINES, _MAX_FAMILY_SIZE, _SAMPLE_COUNT = 12, 24, 8, 2
_MAX_TERMS = 8


class SubstitutedConditions:
    def __init__(self, point: CheckedPoint) -> None:
        self.point, self.context, self.system = point, point.context, point.system
        self._rows = {row.name: row for row in point.instance.program.constraints}

    @cached_property
    def _orientation(self) -> Array:
        """The sign that turns each g into lhs − rhs."""
        names = (name for name, row in self._rows.items() if row.orientation < 0)
        return np.where(mask_blocks(self.point.instance.plan.rows, names), -1, 1)

    def evaluate_condition(self, condition: str) -> Array:
        """Return the quantity that each entry of `condition` requires to be ≤ 0, ≥ 0 or 0."""
        x, y = self.point.x, self.point.y
        if condition == STATIONARITY:
            return self.point.instance.program.sign * self.system.compute_gradient(x, y)
        if condition == COMPLEMENTARITY:
            return y * self._orientation * self.system.evaluate_constraints(x)
        return y if condition == DUAL else self.system.evaluate_constraints(x)

    def get_labels(self, condition: str) -> VectorLabels:
        return self.point.variable_labels if condition == STATIONARITY else self.point.row_labels

    def iter_tables(self) -> Iterator[ConditionTable]:
        for condition, fails in self.point.failing.items():
            labels, holds = self.get_labels(condition), ~fails
            if condition in (DUAL, COMPLEMENTARITY):
                holds &= ~self.system.equality & (self.point.known_y | self.point.has_multipliers)
            failures = np.flatnonzero(fails)[:_MAX_FAILURES].tolist()
            samples = _sample_entries(labels, holds, _MAX_LINES - len(failures))
            failing = {labels.format_label(k): self._build_relation(condition, k) for k in failures}
            holding = {labels.format_label(k): self._build_relation(condition, k) for k in samples}
            yield ConditionTable(condition, failing, holding, int(fails.sum()), int(holds.sum()))

    def _build_relation(self, condition: str, k: int) -> Relation:
        point, system = self.point, self.system
        if condition == STATIONARITY:
            sign = self.point.instance.program.sign
            quadratic = _list_summands(system.P, k, sign, point.x, point.variable_labels)
            weighted_normals = _list_summands(system.A.T, k, sign, point.y, point.row_labels)
            return Relation([*quadratic, Summand(sign * system.q.item(k)), *weighted_normals], "==")
        multiplier = Summand(1, point.row_labels.format_symbol(k), point.y.item(k))
        if condition == DUAL:
            return Relation([multiplier], ">=")
        sign = int(self._orientation[k])
        terms, right = self._split_bound(k, sign)
        terms += _list_summands(system.A, k, sign, point.x, point.variable_labels)
        if condition == COMPLEMENTARITY:
            return Relation([*terms, Summand(-right)], "==", 0, multiplier)
        return Relation(terms, "==" if system.equality[k] else "<=" if sign > 0 else ">=", right)

    def _split_bound(self, k: int, sign: int) -> tuple[list[Summand], Scalar]:
        """Split `sign` · u[`k`] into the terms in a fixed w in feature space, and the true right side."""
        (name, offset), form = self.point.row_labels.locate_entry(k), self.context.form
        row, instance, bound = self._rows[name], self.point.instance, sign * self.system.u.item(k)
        if form is None or not row.g.symbol_names.keys() & form.feature_axes.keys():
            return [], bound

        def evaluate_entry(polynomial: Polynomial) -> Scalar:
            values = evaluate_polynomial(polynomial, row.shape, instance.program, instance.values)
            return sign * values.item(offset)

        right = -evaluate_entry(row.g.select_degree(0, instance.program.symbols))
        decision = find_affine_decision(self.context.compiled.program, form.matrix_name)
        if decision and name in decision.constraint_factors and len(form.feature_axes) == 1:
            symbol = f"⟨{decision.weights}, Φ(x{to_script(str(offset + 1), SUBSCRIPTS)})⟩"
            if factor := evaluate_entry(decision.constraint_factors[name]):
                return [Summand(factor, symbol, (right - bound) / factor)], right
        return [Summand(1, f"(terms in {', '.join(form.feature_axes)})", right - bound)], right


def _sample_entries(labels: VectorLabels, mask: Array, max_count: int) -> list[int]:
    offsets: list[int] = []
    for start, _, stop in labels.layout.blocks.values():
        if len(offsets) >= max_count:
            break
        block = start + np.flatnonzero(mask[start:stop])
        offsets += block[: _SAMPLE_COUNT if stop - start > _MAX_FAMILY_SIZE else None].tolist()
    return offsets[:max_count]


def _list_summands(M: CooMatrix, row: int, sign: int, vector: Array, labels: VectorLabels) -> list[Summand]:
    """Return the terms of entry `row` of `M` · `vector`. A long sum has one term for each array."""
    entries = M.select_entries(M.rows == row)
    order = np.argsort(entries.columns)
    columns, values, summands = entries.columns[order], sign * entries.values[order], []
    if len(columns) > _MAX_TERMS * _MAX_TERMS and len(labels.layout.blocks) > _MAX_TERMS:
        return [Summand(1, f"({len(columns):,} terms)", np.sum(values * vector[columns]))]
    for name, group in groupby(range(len(columns)), lambda k: labels.locate_entry(columns.item(k))[0]):
        indices = list(group)
        if len(columns) > _MAX_TERMS and len(indices) > 2:
            total = np.sum(values[indices] * vector[columns[indices]])
            summands.append(Summand(1, f"({len(indices):,} terms in {name})", total))
        else:
            pairs = zip(values[indices].tolist(), columns[indices].tolist(), strict=True)
            summands += [Summand(value, labels.format_symbol(k), vector.item(k)) for value, k in pairs]
    return summands
