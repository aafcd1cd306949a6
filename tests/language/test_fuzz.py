"""Mutated problem text gives a derivation or a located error, never a traceback or a hang.

DUALBENCH_FUZZ=FIRST:LAST runs those seeds instead of the quick sample.
"""

import os
import random
import re
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from dualbench.derivation.derive import derive
from dualbench.errors import DualbenchError
from dualbench.language.parser import parse
from dualbench.language.writer import write
from dualbench.model.normalization import normalize_problem

ROOT = Path(__file__).parents[2]
SAMPLES = [
    re.sub("#.*\n", "", path.read_text())
    for directory in ("problems", "tests/cases")
    for path in sorted((ROOT / directory).glob("*.qp"))
]
TOKEN = re.compile(r"\d+\.\d+|\w+|\.\.|\.T|[<>=]=|\s+|.")
OPERAND = re.compile(r"\b(?:[A-Za-z]\w*(?:\[[^\]]*\]|\([^()]*\))?|\d+)")
KINDS = [
    ["+", "-", "*", "/", "@", "^"],
    ["<=", ">=", "=="],
    ["0", "1", "2", "3", "100", "0.5", "1e300", "1e-300", "99999999"],
    ["sum", "max", "min"],
    ["norm", "norm1", "norminf", "abs", "sum", "sqrt", "exp", "log", "tanh", "inv", "max"],
    ["minimize", "maximize"],
    ["definite", "semidefinite"],
]
NOISE = [
    *"()[]{},:=<.#\n\t·²ᵀ½≤α_'\\\0",
    "..",
    ".T",
    "\n  ",
    " for ",
    " if ",
    " else ",
    "data",
    "s.t.",
    "nan",
]
# $ is the replaced text, ? another operand of the problem, ~ one of its indices or sizes.
WRAPPERS = [
    *("abs($)", "max($, ?)", "min($, ?)", "max(0, $)^2", "abs($)^2", "norm1($)", "norminf($)", "norm($)^2"),
    *("sum($)", "max($)", "($ + ?)", "($ - ?)^2", "($ * ?)", "($ / ?)", "($ @ ?)", "dot($, ?)", "($)^?"),
    *("(-$)", "(0 * $)", "($ - $)", "($).T", "($)[1]", "($)[~]", "($)[:, ~]", "sqrt($)", "inv($)", "~ * $"),
    *("($ if ~ >= 2 else ?)", "($ if ~ != ~ else 0)", "($ if ~ == 1 else 0)", "sum($ for q in 1..~)"),
    *("max($ for q in 2..~)", "sum(q * $ for q in ~..~)", "sum($ for ~ in 1..~)"),
]
INDEX_CHANGES = ["$+1", "$-1", "2*$", "$+~", "~-$", "~+1-$", "~", "1", ":"]
LINES = ["kernel rbf", "kernel exp(-norm1(u - v))", "subject to\n ? <= ?", "subject to\n 0 <= ? <= ?"]
TIMEOUT_SECONDS = 30


def generate_mutant(seed):
    """One seed in four keeps only changes that leave a valid problem, so up to 30 accumulate."""
    rng = random.Random(seed)
    text, is_cumulative = rng.choice(SAMPLES), seed % 4 == 0
    for _ in range(rng.randint(1, 30 if is_cumulative else 3)):
        mutate = rng.choice(
            [mutate_token, mutate_token, wrap_operand, wrap_operand, wrap_operand, mutate_index, mutate_line]
        )
        mutated = mutate(text, rng)
        if not is_cumulative or is_valid(mutated):
            text = mutated
    return text


def is_valid(text):
    try:
        with limit_cpu_time():
            normalize_problem(parse(text))
    except DualbenchError:
        return False
    return True


def find_formula_span(text):
    start = max(text.find("imize") + 5, 0)
    return start, text.find("\ndata") if "\ndata" in text[start:] else len(text)


def find_operands(text):
    matches = OPERAND.finditer(text, *find_formula_span(text))
    return [match for match in matches if match[0] not in ("for", "in", "subject", "to", "if", "else")]


def find_indices(text):
    brackets = re.compile(r"\[[^\]]*\]|\.\.\w+").finditer(text, 0, find_formula_span(text)[1])
    return [match for bracket in brackets for match in re.compile(r"\w+").finditer(text, *bracket.span())]


def fill_template(template, text, rng, old=""):
    choices = {"?": [m[0] for m in find_operands(text)], "~": [m[0] for m in find_indices(text)], "$": [old]}
    return re.sub("[?~$]", lambda match: rng.choice(choices[match[0]] or ["1"]), template)


def replace_match(matches, templates, text, rng):
    if not matches:
        return text
    match = rng.choice(matches)
    return (
        text[: match.start()]
        + fill_template(rng.choice(templates), text, rng, match[0])
        + text[match.end() :]
    )


def wrap_operand(text, rng):
    return replace_match(find_operands(text), [*WRAPPERS, "?", "?", "?"], text, rng)


def mutate_index(text, rng):
    return replace_match(find_indices(text), INDEX_CHANGES, text, rng)


def mutate_token(text, rng):
    tokens = list(TOKEN.finditer(text))
    kind = rng.choice(KINDS)
    if rng.random() < 0.6:
        return replace_match([token for token in tokens if token[0] in kind], kind, text, rng)
    return replace_match(tokens, ["", "$$", "?", rng.choice(NOISE), "$" + rng.choice(NOISE)], text, rng)


def mutate_line(text, rng):
    unnamed = re.sub(r"\w+:", "", rng.choice(text.split("\n")))
    templates = ["", f"$\n{unnamed}", "$\n" + rng.choice(LINES), "$ + ?"]
    return replace_match(list(re.finditer(".+", text)), templates, text, rng)


@contextmanager
def limit_cpu_time():
    def raise_timeout(*_):
        raise TimeoutError(f"no answer in {TIMEOUT_SECONDS} s of processor time")

    if not hasattr(signal, "setitimer"):
        yield
        return
    previous = signal.signal(signal.SIGVTALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_VIRTUAL, TIMEOUT_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def is_derived(text):
    with limit_cpu_time():
        try:
            derivation = derive(parse(text))
            derivation.text(), derivation.markdown(), derivation.latex()
        except DualbenchError as error:
            assert error.place and error.place.line, f"no line for: {error}"
            return False
        try:
            parse(write(derivation.dual))
        except DualbenchError as error:
            # The dual of a problem near a limit can exceed it: 1e300 gets squared.
            assert "the limit" in error.cause, f"the written dual does not read back: {error}"
    return True


@pytest.mark.parametrize(
    "objective",
    [
        "y * 9^9^9",
        "y * (((9^100)^100)^100)^100",
        "y * " + " * ".join(f"(p + a[{k}] + a[{k + 1}])" for k in range(1, 30)),
        "y * " + "exp(" * 47 + "p" + ")" * 47,
        "y * " + "1/(1 + " * 23 + "p" + ")" * 23,
        "a" + " @ A" * 45 + " @ x",
        "sum(x[i] for i in 1..n if " + " and ".join(f"i != {k}" for k in range(2, 30)) + ")",
        "sum(x[i] * x[i + 9999999] for i in 1..n-9999999)",
    ],
    ids=lambda text: text[:20],
)
def test_text_that_grows_when_expanded_ends_in_a_derivation_or_a_located_error(objective):
    is_derived(f"given a[n], A[n, n], p\nvariables x[n], y\nminimize y^2 + x @ x + {objective}")


def test_mutants_give_a_derivation_or_a_located_error():
    seeds = range(*map(int, os.environ.get("DUALBENCH_FUZZ", "0:200").split(":")))
    derived_count = 0
    for seed in seeds:
        text = ""
        try:
            text = generate_mutant(seed)
            derived_count += is_derived(text)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{text}")
            raise
    assert derived_count >= len(seeds) // 10, "too few mutants get past the parser to test the derivation"
