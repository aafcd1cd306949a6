"""Mutations of the correct duals in tests/duals, and an oracle that shares only the parser with `check`.

`python tests/mutants.py` checks every mutant and prints the counts.
"""

import itertools
import random
import re
import time
from collections import Counter
from contextlib import suppress
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np
from coordinates import CHANGES, change_coordinates, scale_variable
from reference import Polynomial, Reference

import dualbench as db

DUALS = sorted((Path(__file__).parent / "duals").glob("*.qp"))
MUTATIONS = {
    "sign": [(r" \+ ", " - "), (r" - ", " + "), (r"(?<=imize  )-", ""), ("<=", ">="), (">=", "<=")],
    "relation": [
        ("==", "<="),
        (r"(?<=[^=<>])<=(?=[^<]*$)", "=="),
        ("maximize", "minimize"),
        ("minimize", "maximize"),
    ],
    "factor": [
        (r"1/2 \* ", ""),
        ("1/2", "1/4"),
        (r"\b(?=C\b|epsilon|delta|u_max|dot\(|sum\()", "2 * "),
        (r"y\[\w\] \* ", ""),
    ],
    "index": [
        (rf"(?<=[\[ ]){a}(?=[\],])", b) for pair in ("ij", "kl", "pq", "st") for a, b in (pair, pair[::-1])
    ]
    + [(r"(?<=\[\w)[+-]1(?=\])", ""), (r"(?<=\[)[a-z](?=\])", "1")],
    "range": [
        (r"in 1\.\.", "in 2.."),
        (r"in 2\.\.", "in 3.."),
        (r"(?<=\.\.[A-Za-z])(?![\w+-])", "-1"),
        (r"(?<=\.\.\w)[+-]1", ""),
    ],
    "dropped": [
        (r"^  \w.*[<>=]=.*\n", ""),
        (" >= 0", ""),
        ("0 <= ", ""),
        (r" <= C( / n)?", ""),
        (r" [+-] [\w/]+( \* \w+)?$", ""),
    ],
    "constant": [
        (r"(?<=imize  )", "1 + "),
        (r"(?<== )0\b", "1"),
        (r"1/2 \* (norm\([ab]\)\^2|dot\(b, b\))", "0"),
    ],
}


def load_primal(path):
    return db.load(path.name.partition(".")[0])


def generate_mutants(text):
    """Yield the kind and the text of each single mutation of `text`."""
    start, end = text.index("variables"), text.find("\nkernel") % (len(text) + 1)
    for kind, rules in MUTATIONS.items():
        for pattern, replacement in rules:
            for match in re.compile(pattern, re.MULTILINE).finditer(text, start, end):
                yield kind, text[: match.start()] + replacement + text[match.end() :]


def generate_data(primal, dual, rng):
    """Return data with the properties of `primal`, in the sizes of `dual`."""
    data = {size: int(rng.integers(1, 6)) for size in dual.sizes}
    for name, shape in ((given.name, given.shape) for given in dual.givens if given.name not in data):
        given, shape = primal.symbols.givens[name], [extent.evaluate(data) for extent in shape]
        value = rng.normal(size=shape)
        if given.choices:
            value = np.resize([1.0, -1.0], shape)
        elif given.lower:
            value = rng.uniform(0.3, 1, shape)
        data[name] = value @ value.T + np.eye(len(value)) if given.structure else value
    return data


def compute_envelope(dual, data, target):
    """Return min objective + 500‖v − `target`‖². Duals with equal envelopes everywhere are the same."""
    reference = Reference(dual, data)
    objective = reference.objective * reference.sign
    for name, columns in reference.columns.items():
        for column, center in zip(columns, np.ravel(target[name]), strict=True):
            objective += Polynomial({(column,): 1.0, (): -center}) ** 2 * 500
    rows = [
        [g for residuals, is_equality in reference.rows.values() if is_equality == kind for g in residuals]
        for kind in (True, False)
    ]
    status, value = reference.minimize_objective(objective, *rows)
    return value if status == "optimal" else np.inf


def list_sign_choices(dual):
    names = [variable.name for variable in dual.variables]
    return [dict(zip(names, signs, strict=True)) for signs in itertools.product([1, -1], repeat=len(names))]


def apply_signs(point, signs):
    return {name: np.array(value, float) * signs[name] for name, value in point.items()}


def is_same_problem(primal, correct, mutant, trial_count=24):
    """Return True if both duals agree on random instances, up to the sign of each multiplier."""
    rng, choices = np.random.default_rng(0), list_sign_choices(correct)
    for trial in range(trial_count):
        data = generate_data(primal, correct, rng)
        shapes = {v.name: [max(e.evaluate(data), 0) for e in v.shape] for v in correct.variables}
        target = {name: rng.normal(trial % 3 - 1, 1 + trial % 4, shape) for name, shape in shapes.items()}
        # A boundary term that is written out needs sizes above 1.
        with suppress(IndexError):
            expected = compute_envelope(correct, data, target)
            choices = [
                signs
                for signs in choices
                if np.isclose(
                    compute_envelope(mutant, data, apply_signs(target, signs)), expected, 1e-7, 1e-4
                )
            ]
    return bool(choices)


def is_same_up_to_scale(primal, correct, mutant):
    """A mutation that doubles a variable wherever it occurs is only a change of coordinates."""
    scaled = (
        scale_variable(mutant, v.name, factor) for v in mutant.variables for factor in (Fraction(1, 2), 2)
    )
    return any(is_same_problem(primal, correct, option) for option in itertools.chain([mutant], scaled))


def evaluate_dual(dual, witness, point):
    """Return the objective of `dual` on the data of `witness`, or None if `point` is infeasible."""
    data = {name: np.array(value, float) for name, value in {**witness.sizes, **witness.data}.items()}
    for given in dual.givens:
        data.update((e.name, length) for e, length in zip(given.shape, data[given.name].shape, strict=True))
    for variable in (variable for variable in dual.variables if variable.shape):
        data.setdefault(variable.shape[0].name, len(point[variable.name]))
    point = {name: np.array(value, float) for name, value in point.items()}
    reference = Reference(dual, {name: value for name, value in data.items() if name}, point)
    is_infeasible = any(
        (abs(g) if is_equality else g) > 1e-9
        for residuals, is_equality in reference.rows.values()
        for g in residuals
    )
    return None if is_infeasible else reference.objective


def check_mutant(path, text, change=None):
    """Return the verdict on the mutant `text`, or None if it is invalid. Fail if the oracle disagrees.

    With `change`, `check` receives the mutant in other coordinates, and the oracle receives it unchanged.
    """
    primal, correct = load_primal(path), db.load(path)
    try:
        mutant = db.parse(text)
        candidate = change_coordinates(primal, mutant, change, random.Random(text)) if change else mutant
        verdict = db.check(primal, candidate)
    except db.DualbenchError:
        return None
    witness, message = verdict.witness, f"{db.write(candidate)}\n{verdict}"
    if verdict:
        assert is_same_up_to_scale(primal, correct, mutant), message
    elif witness and len(witness.point) == len(mutant.variables) and not primal.kernel:
        assert witness.found != witness.expected and (verdict.errors or verdict.verdict != "different"), (
            message
        )
        assert is_close(evaluate_dual(candidate, witness, witness.point), witness.found), message
        if not change and list_unsigned(verdict.mapping) == get_correct_mapping(path):
            expected = witness.expected and witness.expected * (1 if mutant.sense == correct.sense else -1)
            points = (apply_signs(witness.point, signs) for signs in list_sign_choices(correct))
            assert any(is_close(evaluate_dual(correct, witness, point), expected) for point in points), (
                message
            )
    return verdict


@cache
def get_correct_mapping(path):
    return list_unsigned(db.check(load_primal(path), path).mapping)


def list_unsigned(mapping):
    """Return the entries of a verdict's `mapping` that are more than a change of sign."""
    return {(name, formula.removeprefix("-")) for name, formula in mapping.items() if formula != f"-{name}"}


def is_close(value, expected):
    return value is expected if None in (value, expected) else np.isclose(value, float(expected))


def sample_mutants(path, count):
    options = list(generate_mutants(path.read_text()))
    return random.Random(path.name).sample(options, min(count, len(options)))


if __name__ == "__main__":
    for change in (None, *CHANGES):
        counts, start = Counter(), time.process_time()
        for path in DUALS:
            for _, text in generate_mutants(path.read_text()):
                verdict = check_mutant(path, text, change)
                counts["bad input" if verdict is None else str(verdict.verdict)] += 1
        print(change or "as written", dict(counts), f"in {time.process_time() - start:.0f} s")
