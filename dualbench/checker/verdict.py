"""The result of `check`, and its text, HTML and JSON forms."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction
from typing import Any

import numpy as np

from dualbench.rendering.numbers import Scalar, format_number
from dualbench.rendering.sections import Displayable, Section
from dualbench.solvers.records import Array


class Answer(StrEnum):
    EQUIVALENT = "equivalent"
    DIFFERENT = "different"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class Witness:
    """A counterexample, in Fractions, or in floats where a kernel or a root makes values irrational.

    For a dual, `found` and `expected` are the candidate and reference objectives at `point`, or None where
    `point` is infeasible; without a point they are the optimal values. For a claim, `point` is a KKT
    point, and they are the claim's left and right sides at `index`.
    """

    sizes: Mapping[str, int]
    data: Mapping[str, Array | Scalar] = field(default_factory=dict)
    point: Mapping[str, Array | Scalar] = field(default_factory=dict)
    found: Scalar | None = None
    expected: Scalar | None = None
    index: tuple[int, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {name: _to_json_value(value) for name, value in vars(self).items()}


@dataclass(frozen=True, repr=False)
class Verdict(Displayable):
    """Truthy only if `verdict` is "equivalent". A "different" verdict has a `witness`.

    `mapping` has a formula in the primal's multipliers and variables for each variable of a dual that does
    not equal the unknown of the same name. `errors` has one sentence for each independent mistake.
    """

    verdict: Answer
    sentences: tuple[str, ...]
    witness: Witness | None = None
    mapping: Mapping[str, str] = field(default_factory=dict)
    errors: tuple[str, ...] = ()

    @staticmethod
    def from_error(witness: Witness, error: str, *notes: str) -> Verdict:
        return Verdict(Answer.DIFFERENT, (error, *notes), witness, errors=(error,))

    @property
    def reason(self) -> str:
        return " ".join(self.sentences)

    def __bool__(self) -> bool:
        return self.verdict == Answer.EQUIVALENT

    def to_json(self) -> dict[str, Any]:
        document = {"verdict": str(self.verdict), "reason": self.reason}
        witness = {"witness": self.witness.to_json()} if self.witness else {}
        return {**document, "mapping": dict(self.mapping), "errors": list(self.errors), **witness}

    def build_sections(self) -> Iterator[Section]:
        yield Section(self.verdict, self.sentences)
        if witness := self.witness:
            for title, arrays in (("Data", {**witness.sizes, **witness.data}), ("Point", witness.point)):
                yield Section(title, rows=[(name, f"= {_format_array(v)}") for name, v in arrays.items()])


def _format_array(value: object) -> str:
    """Format every entry of `value`, in the syntax of a given's value."""
    array = np.asarray(value)
    return f"[{', '.join(map(_format_array, array))}]" if array.ndim else format_number(array.item())


def _to_json_value(value: object) -> object:
    """Convert arrays to nested lists, and a Fraction to an integer or else a string such as "1/8"."""
    if isinstance(value, Mapping):
        return {name: _to_json_value(entry) for name, entry in value.items()}
    if (array := np.asarray(value)).ndim:
        return [_to_json_value(entry) for entry in array]
    if isinstance(number := array.item(), Fraction):
        return int(number) if number.denominator == 1 else str(number)
    return number
