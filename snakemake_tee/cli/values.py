"""Checks on the values of options."""

from argparse import ArgumentTypeError
from collections.abc import Callable, Sequence
from typing import TypeVar

Value = TypeVar("Value")


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.strip().isdecimal() and least <= int(text) <= most):
            raise ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
        return int(text)

    return parse


def one_of(choices: Sequence[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
        return text

    return parse


def list_of(parse: Callable[[str], Value]) -> Callable[[str], list[Value]]:
    """Values separated by commas, each kept once."""
    return lambda text: list(dict.fromkeys(parse(part.strip()) for part in text.split(",")))
