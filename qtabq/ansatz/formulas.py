"""Arithmetic as plain data, such as a gate's angle in terms of the model's. None runs as code."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

Formula = tuple[float | str, ...]
"""Numbers, variables and operations in postfix order: ``(2.0, "x0", "mul")`` is twice the first."""


class Function(NamedTuple):
    """`last` is the default of the last argument, if it has one."""

    arity: int
    call: Callable[..., Any]
    last: float | None = None


def _apply(name: str, value: Any) -> Any:
    """Each function has one name in NumPy and among the methods of Qiskit's expressions."""
    own = getattr(value, name, None)
    return own() if own else getattr(np, name)(value)


_SYMBOLS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.USub: "neg",
}
OPERATORS = {
    name: Function(1 if name == "neg" else 2, getattr(operator, name)) for name in _SYMBOLS.values()
}
FUNCTIONS = {
    name: Function(1, partial(_apply, name))
    for name in ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log", "abs", "sign")
}
GATE_OPERATIONS = {
    name: (OPERATORS | FUNCTIONS)[name]
    for name in ("add", "mul", "pow", *FUNCTIONS, "sub", "truediv", "neg")
}
"""Those that a gate's angle may hold."""


def parse(
    text: str, variable: Callable[[str], int], functions: Mapping[str, Function] = FUNCTIONS
) -> Formula:
    """Read Python's arithmetic, in which `variable` gives each name's index.

    A function of two arguments takes any more in turn, as `min` does.

    >>> parse("2 * (a - b)", "ab".index)
    (2.0, 'x0', 'x1', 'sub', 'mul')
    """

    def tokens(node: ast.expr) -> Iterator[float | str]:
        match node:
            case ast.Constant(int(number) | float(number)):
                yield float(number)
            case ast.Name(name):
                yield f"x{variable(name)}"
            case ast.UnaryOp(ast.UAdd(), operand):
                yield from tokens(operand)
            case ast.UnaryOp(ast.USub(), operand):
                yield from (*tokens(operand), "neg")
            case ast.BinOp(left, symbol, right) if type(symbol) in _SYMBOLS:
                yield from (*tokens(left), *tokens(right), _SYMBOLS[type(symbol)])
            case ast.Call(ast.Name(name), arguments, []) if name in functions:
                arity, _, last = functions[name]
                if last is not None and len(arguments) == arity - 1:
                    arguments = [*arguments, ast.Constant(last)]
                if (count := len(arguments)) != arity and not count > arity == 2:
                    raise ValueError(f"{name} takes {arity} argument(s); got {count} in {text!r}.")
                for taken, argument in enumerate(arguments, 1):
                    yield from tokens(argument)
                    if taken >= arity:
                        yield name
            case _:
                raise ValueError(
                    f"Cannot evaluate {ast.unparse(node)!r} in {text!r}. A formula has numbers, "
                    f"names, arithmetic and the functions {', '.join(functions)}."
                )

    try:
        return tuple(tokens(ast.parse(text.strip(), mode="eval").body))
    except (SyntaxError, RecursionError, OverflowError) as error:
        raise ValueError(f"Cannot read the formula {text!r}: {error.args[0]}.") from None


def evaluate(formula: Formula, values: Any, functions: Mapping[str, Function] = FUNCTIONS) -> Any:
    """Evaluate a formula, whose variable i is `values[i]`: a number, an array or a Parameter.

    >>> evaluate((2.0, "x0", "mul"), [np.arange(3)])
    array([0., 2., 4.])
    """
    stack: list[Any] = []
    for token in formula:
        if not isinstance(token, str):
            stack.append(token)
        elif (index := angle_index(token)) is not None:
            stack.append(values[index])
        else:
            arity, call, _ = OPERATORS.get(token) or functions[token]
            stack[-arity:] = [call(*stack[-arity:])]
    return stack[0]


def angle_index(token: float | str) -> int | None:
    """Return the variable that a token names, if it names one."""
    return int(token[1:]) if isinstance(token, str) and re.fullmatch(r"x\d+", token) else None


def is_constant(formula: Formula) -> bool:
    return len(formula) == 1 and not isinstance(formula[0], str)


def check_formula(formula: Formula, num_angles: int) -> None:
    """Raise unless the tokens make one gate angle from finite numbers and the model's angles."""
    height = 0
    for token in formula:
        if isinstance(token, str) and token in GATE_OPERATIONS:
            height -= GATE_OPERATIONS[token].arity - 1
        elif (index := angle_index(token)) is not None:
            height = height + 1 if index < num_angles else 0
        else:
            height = height + 1 if isinstance(token, float) and math.isfinite(token) else 0
        if height < 1:
            break
    if height != 1:
        raise ValueError(f"{formula} is no formula of finite numbers and {num_angles} angles.")
