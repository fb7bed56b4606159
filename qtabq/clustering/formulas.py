"""Evaluate a gate's angle, as Qiskit prints it, for many rows at once.

Qiskit binds one row at a time, which would take longer than the simulation. Only arithmetic is
understood, so a formula from a file cannot run code.
"""

import ast
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
}
# Each has one name as a NumPy function and as a method of Qiskit's expressions.
_FUNCTIONS = {name: name for name in ("sin", "cos", "tan", "exp", "log", "sign", "abs")} | {
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "conj": "conjugate",
}


def evaluate_formula(formula: str, features: Any) -> Any:
    """Return the value of `formula`, where x0 is ``features[0]``: an array, or a Parameter.

    >>> evaluate_formula("2*(1 - x0)*x1", np.array([[0.0, 0.5], [1.0, 3.0]]))
    array([2., 3.])
    """

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number) | float(number)):
                return float(number)
            case ast.Name(name) if name[0] == "x" and name[1:].isdecimal():
                return features[int(name[1:])]
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.Call(ast.Name(name), [argument]) if name in _FUNCTIONS:
                inner, function = value(argument), _FUNCTIONS[name]
                method = getattr(inner, function, None)
                return method() if method else getattr(np, function)(inner)
        raise ValueError(f"Cannot evaluate {ast.unparse(node)!r} in the angle {formula!r}.")

    return value(_parsed(formula))


@lru_cache(maxsize=4096)
def _parsed(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body
