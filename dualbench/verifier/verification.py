"""The return type of `verify`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from dualbench.analysis.labels import ActiveSet, build_active_section
from dualbench.pipeline.result import Value
from dualbench.rendering.numbers import Scalar, format_short_number, format_short_value
from dualbench.rendering.sections import Displayable, Section
from dualbench.rendering.serialization import to_json_value
from dualbench.verifier.substitution import SubstitutedConditions

_MAX_ROWS = 40


@dataclass(frozen=True)
class Failure:
    """One violated entry of a condition. `name` is a variable for stationarity, else a constraint.

    `value` is g for "primal", the multiplier for "dual", ∂L/∂x for "stationarity", and multiplier ·
    (lhs − rhs) for "complementarity". `index` has the values of loop variables, then 1-based indices.
    """

    condition: str
    name: str
    index: tuple[int, ...]
    value: Scalar


@dataclass(frozen=True, eq=False, repr=False)
class Verification(Displayable):
    """The point as it was checked: in Fractions if `tol` is 0. `found` names the computed parts.

    `auxiliary` has the auxiliary variables and multipliers. `dual_objective` and `gap` are None if the
    multipliers give no bound. After a failure, `correction` may have values that make the point a KKT
    point, and `direction` a feasible direction that improves the objective; `notes` say which.
    """

    kkt: bool
    failures: tuple[Failure, ...]
    variables: Mapping[str, Value]
    multipliers: Mapping[str, Value]
    auxiliary: Mapping[str, Value]
    found: tuple[str, ...]
    active: ActiveSet
    objective: Scalar
    dual_objective: Scalar | None
    gap: Scalar | None
    tol: float
    notes: tuple[str, ...]
    correction: Mapping[str, Value]
    direction: Mapping[str, Value]
    conditions: SubstitutedConditions

    @property
    def exact(self) -> bool:
        return not self.tol

    def __bool__(self) -> bool:
        return self.kkt

    @np.errstate(all="ignore")
    def build_condition_sections(self) -> list[Section]:
        """Return the verdict, then the table of each KKT condition."""
        tables = list(self.conditions.iter_tables())
        failures = "; ".join(table.describe_failures() for table in tables if table.failing)
        precision = "exactly" if self.exact else f"to {self.tol:g} of the size of their terms"
        success = f"A KKT point, and so optimal: all four conditions hold {precision}."
        verdict = success if self.kkt else f"Not a KKT point: {failures}."
        return [Section("", [verdict]), *(table.build_section() for table in tables)]

    def build_sections(self) -> list[Section]:
        verdict, *tables = self.build_condition_sections()
        remarks = dict.fromkeys(self.found, "  (found)" if self.kkt else "  (best fit)")
        remarks |= dict.fromkeys(self.auxiliary, "  (added for an atom or a residual)")
        point = _format_values({**self.variables, **self.multipliers, **self.auxiliary})
        values = {"objective": format_short_number(self.objective, 10)}
        if self.gap is None or self.dual_objective is None:
            values["gap"] = "none: there are no multipliers here that bound the optimal value"
        else:
            values["dual objective"] = format_short_number(self.dual_objective, 10)
            values["gap"] = format_short_number(self.gap)
        return [
            Section("", [*verdict.sentences, *self.notes]),
            Section("These values make it a KKT point", rows=_format_values(self.correction)),
            Section("A direction that improves it", rows=_format_values(self.direction)),
            Section("Point", rows=[(name, text + remarks.get(name, "")) for name, text in point]),
            *tables,
            build_active_section(self.active, self.conditions.point.row_labels),
            Section("Duality gap", rows=list(values.items())),
        ]

    def to_json(self) -> dict[str, Any]:
        """Return strict JSON with floats. After an exact check, "exact" repeats the numbers as fractions."""
        names = "variables", "multipliers", "objective", "dual_objective", "gap", "correction", "direction"
        numbers = {name: getattr(self, name) for name in names}
        document = {
            "kkt": self.kkt,
            "failures": [{**vars(failure), "value": _to_floats(failure.value)} for failure in self.failures],
            **_to_floats(numbers),
            "active": self.active,
            "found": self.found,
            "notes": self.notes,
            "exact": None,
        }
        # Python raises ValueError on formatting an integer of more than 4,300 digits.
        with suppress(ValueError):
            document["exact"] = to_json_value(numbers) if self.exact else None
        return to_json_value(document)


def _format_values(values: Mapping[str, Value]) -> list[tuple[str, str]]:
    rows = [(name, format_short_value(value)) for name, value in islice(values.items(), _MAX_ROWS)]
    return rows + [("...", f"and {len(values) - _MAX_ROWS:,} more")] * (len(values) > _MAX_ROWS)


def _to_floats(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _to_floats(entry) for name, entry in value.items()}
    try:
        return None if value is None else np.asarray(value, float)
    except OverflowError:
        return None
