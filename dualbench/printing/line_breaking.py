"""Line breaking of long formulas, at the operators of lowest precedence."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple


class Chunk(NamedTuple):
    """Unbreakable text. `cost` is the penalty for starting a line with it."""

    text: str
    width: float
    cost: float


def fill_lines(chunks: Sequence[Chunk], width: float, indent: float) -> list[str]:
    """Fill lines up to `width`, ending each at its last cheapest break. Early breaks are penalized."""
    lines: list[str] = []
    start = 0
    while start < len(chunks):
        available_width = width - (indent if lines else 0)
        used_width, end, min_cost = 0.0, start + 1, float("inf")
        for k in range(start, len(chunks)):
            cost = chunks[k].cost + (2 if used_width < available_width / 4 else 0)
            if k > start and cost <= min_cost:
                end, min_cost = k, cost
            used_width += chunks[k].width
            if used_width > available_width:
                break
        else:
            end = len(chunks)
        lines.append("".join(chunk.text for chunk in chunks[start:end]).strip())
        start = end
    return lines


_TOKEN_PATTERN = re.compile(r"\\text\{[^{}]*\}|\\[a-zA-Z]+|\\.|.", re.DOTALL)
_OPENING_BRACKETS = {"(", r"\langle", r"\lVert", r"\lvert", r"\{"}
_CLOSING_BRACKETS = {")", r"\rangle", r"\rVert", r"\rvert", r"\}"}
_BREAK_COSTS = {
    r"\qquad": 0,
    "=": 0.5,
    r"\le": 0.5,
    r"\ge": 0.5,
    "+": 1,
    "-": 1,
    r"\cdot": 3,
    r"\circ": 3,
    r"\sum": 4,
}
# In widths of a letter, which is about half an em.
_TOKEN_WIDTHS = {
    **dict.fromkeys(("+", "-", "=", "<", ">", r"\le", r"\ge", r"\ne", r"\in", r"\times", r"\ldots"), 2.4),
    **dict.fromkeys((r"\sum", r"\max", r"\min", r"\exp", r"\log", r"\tanh", r"\qquad"), 3.8),
    **dict.fromkeys((" ", r"\mathrm", r"\mathbf", r"\mathbb", r"\tilde", r"\frac", r"\bigl", r"\bigr"), 0),
    **dict.fromkeys((r"\Bigl", r"\Bigr", r"\,", r"\;"), 0.4),
}


def break_latex(formula: str, width: float) -> list[str]:
    lines = fill_lines(list(_split_latex(formula)), width, indent=4)
    # After {} a leading sign is spaced as a binary one.
    return lines[:1] + [re.sub(r"^(?=[-+])", "{} ", line.removeprefix(r"\qquad ")) for line in lines[1:]]


def estimate_latex_width(formula: str) -> float:
    """Estimate the typeset width of `formula`, in letters."""
    return sum(chunk.width for chunk in _split_latex(formula))


def _split_latex(formula: str) -> Iterator[Chunk]:
    text, width, cost = "", 0.0, 0.0
    depth, scales, previous = 0, [1.0], ""
    tokens = _TOKEN_PATTERN.findall(formula)
    for token, next_token in pairwise([*tokens, ""]):
        if len(scales) == 1 and text.endswith(" "):
            break_cost = _BREAK_COSTS.get(token) if next_token == " " or token == r"\sum" else None
            if previous == "," or previous.startswith(r"\text{"):
                break_cost = 0.75
            if break_cost is not None:
                yield Chunk(text, width, cost)
                text, width, cost = "", 0.0, break_cost + 2 * depth
        text += token
        if token == "{":
            scales.append(scales[-1] * (0.6 if previous in ("_", "^") else 1))
        elif token == "}":
            scales.pop()
        elif token.startswith(r"\text{"):
            width += scales[-1] * (0.9 * (len(token) - len(r"\text{}")))
        elif token not in ("_", "^"):
            width += scales[-1] * _TOKEN_WIDTHS.get(token, 1.4 if token.isupper() else 1)
        depth += (token in _OPENING_BRACKETS) - (token in _CLOSING_BRACKETS)
        previous = previous if token == " " else token
    if text:
        yield Chunk(text, width, cost)
