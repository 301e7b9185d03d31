"""JSON text in which every number keeps its digits."""

import json
from decimal import Decimal, InvalidOperation
from typing import Any

_encode = json.JSONEncoder(allow_nan=False, ensure_ascii=False, separators=(",", ":")).encode


def narrow(number: Decimal) -> float | Decimal:
    """A float if that would print as the same number."""
    nearest = float(number)
    return nearest if Decimal(repr(nearest)) == number else number


def _decimal(text: str) -> float | Decimal:
    try:
        return Decimal(text)
    except InvalidOperation:
        # Its exponent has more than 18 digits.
        return float(text)


def _fraction(text: str) -> float | Decimal:
    nearest = float(text)
    if repr(nearest) == text:
        return nearest
    number = _decimal(text)
    return narrow(number) if isinstance(number, Decimal) else number


def _integer(text: str) -> int | Decimal:
    try:
        return int(text)
    except ValueError:
        # Python reads at most 4,300 digits as an `int`.
        return Decimal(text)


_decode = json.JSONDecoder(parse_float=_fraction, parse_int=_integer).decode
_decode_decimals = json.JSONDecoder(parse_float=_decimal, parse_int=_integer).decode


def loads(text: bytes, *, decimals: bool = False) -> Any:
    """A fraction is a `Decimal` if a float would change it. With `decimals`, every fraction is."""
    return (_decode_decimals if decimals else _decode)(text.decode())


def dumps(value: Any) -> str:
    """For JSON's own types and `Decimal`. Any other is a `TypeError`, and NaN a `ValueError`."""
    try:
        return _encode(value)
    except TypeError:
        # The standard encoder has no way to write a `Decimal` as a number.
        return _write(value)


def _write(value: Any) -> str:
    if isinstance(value, Decimal):
        if not value.is_finite():
            raise ValueError(f"JSON has no number {value}")
        return str(value)
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("a key is not a string")
        return "{" + ",".join(f"{_encode(key)}:{_write(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_write, value)) + "]"
    return _encode(value)
