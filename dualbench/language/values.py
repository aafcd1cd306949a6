"""Exact numbers, and the nested lists of a data section."""

import sys
import unicodedata
from fractions import Fraction
from functools import lru_cache
from math import inf

from dualbench.errors import DualbenchError
from dualbench.language.cursor import Cursor
from dualbench.language.lexer import NUMBER, ROW
from dualbench.language.limits import MAX_AXES, MAX_DECIMAL_EXPONENT, MAX_LITERAL_LENGTH

# The only floats are ±inf.
type Value = Fraction | float | tuple[Value, ...]

_INFINITY_WORDS = ("inf", "infinity")
_MAX_MAGNITUDE = int(sys.float_info.max)
_LIST_REMEDY = "Write a list as [1, 2.5, -1/3] and a matrix as [[1, 2], [3, 4]]."


@lru_cache(maxsize=4096)
def _parse_rational(text: str) -> Fraction:
    """Parse a signed decimal or fraction. Raise ValueError if `text` is neither."""
    if len(text) > MAX_LITERAL_LENGTH:
        raise DualbenchError(f"this number is longer than {MAX_LITERAL_LENGTH:,} characters", "Round it.")
    exponent = text.lower().partition("e")[2]
    if exponent and abs(int(exponent)) > MAX_DECIMAL_EXPONENT:
        cause = f"this number's exponent exceeds the limit of ±{MAX_DECIMAL_EXPONENT}"
        raise DualbenchError(cause, "Rescale the problem.")
    integer_part, _, decimals = text.strip().partition(".")
    # Several times faster than Fraction(text), which matters in large arrays.
    if decimals.isdigit():
        return _validate_magnitude(Fraction(int(integer_part + decimals), 10 ** len(decimals)))
    return _validate_magnitude(Fraction(text))


def _validate_magnitude(value: Fraction) -> Fraction:
    if abs(value.numerator) > _MAX_MAGNITUDE and abs(value) > _MAX_MAGNITUDE:
        raise DualbenchError("this number exceeds the limit of 1.8e308", "Rescale the problem.")
    return value


def read_literal(cursor: Cursor) -> Fraction:
    token = cursor.consume_token()
    try:
        return _parse_rational(unicodedata.normalize("NFKC", token.text).replace("⁄", "/"))
    except DualbenchError as error:
        raise error.attach_location(cursor.source.locate_token(token)) from None


def read_number(cursor: Cursor, label: str, remedy: str) -> Fraction:
    """Read a signed decimal or fraction. `label` names it in errors."""
    first = cursor.token
    value = _read_signed(cursor, label, remedy)
    if not cursor.accept_token("/"):
        return value
    divisor = _read_signed(cursor, label, remedy)
    if not divisor:
        raise cursor.make_error(f"{label} contains a division by zero", "Numbers must be finite.", first)
    try:
        return _validate_magnitude(value / divisor)
    except DualbenchError as error:
        raise error.attach_location(cursor.source.locate_token(first)) from None


def _read_signed(cursor: Cursor, label: str, remedy: str) -> Fraction:
    sign = cursor.accept_token("+", "-")
    if cursor.is_at("nan", *_INFINITY_WORDS):
        cause = f"{label} holds {cursor.token.text}, which is not a finite number"
        raise cursor.make_error(cause, "Replace it with a finite number.")
    if cursor.token.kind != NUMBER:
        raise cursor.make_expected_error(f"a number for {label}", remedy)
    return -read_literal(cursor) if sign and sign.text == "-" else read_literal(cursor)


def read_value(cursor: Cursor, label: str, depth: int = 0) -> Value:
    """Read a number, ±inf, or nested lists whose rows all have one shape."""
    is_signed = cursor.is_at("+", "-")
    if cursor.peek_token(is_signed).word in _INFINITY_WORDS:
        sign = -1 if is_signed and cursor.consume_token().text == "-" else 1
        cursor.consume_token()
        return sign * inf
    if cursor.token.kind != ROW and not cursor.is_at("["):
        return read_number(cursor, label, _LIST_REMEDY)
    if depth == MAX_AXES:
        raise cursor.make_error(f"{label} exceeds the limit of {MAX_AXES} axes", "Remove some brackets.")
    opening = cursor.consume_token()
    if opening.kind == ROW:
        try:
            return tuple(map(_parse_rational, opening.text[1:-1].split(",")))
        except ValueError, ZeroDivisionError:
            return read_value(Cursor(cursor.source, cursor.source.iter_tokens(opening)), label, depth)
    items: list[Value] = []
    for start in cursor.iter_items("]", _LIST_REMEDY, f" in {label}"):
        items.append(read_value(cursor, label, depth + 1))
        if _get_shape(items[-1]) != _get_shape(items[0]):
            last, first = _describe_shape(items[-1]), _describe_shape(items[0])
            cause = f"{label} is ragged: entry {len(items)} is {last}, but entry 1 is {first}"
            raise cursor.make_error(cause, "Give every row the same length.", start)
    return tuple(items)


def has_infinity(value: Value) -> bool:
    if not isinstance(value, tuple):
        return isinstance(value, float)
    return any(map(has_infinity, value)) if _get_shape(value)[1:] else float in map(type, value)


def _get_shape(value: Value) -> tuple[int, ...]:
    if not isinstance(value, tuple):
        return ()
    return (len(value), *_get_shape(value[0])) if value else (0,)


def _describe_shape(value: Value) -> str:
    shape = _get_shape(value)
    return f"a list of {' by '.join(map(str, shape))}" if shape else "a number"
