"""A gate's angle as plain data: a formula in the model's angles."""

import math
import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

Formula = tuple[float | str, ...]
"""Numbers, angles and operations in postfix order: ``(2.0, "x0", "mul")`` is twice angle 0."""

OPERATORS = ("add", "mul", "pow")
FUNCTIONS = ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log", "abs", "sign")


def angle_index(token: float | str) -> int | None:
    """Return the angle that a token names, if it names one."""
    return int(token[1:]) if isinstance(token, str) and re.fullmatch(r"x\d+", token) else None


def is_constant(formula: Formula) -> bool:
    return len(formula) == 1 and not isinstance(formula[0], str)


def check_formula(formula: Formula, num_angles: int) -> None:
    """Raise unless the tokens make one value from finite numbers and the model's angles."""
    height = 0
    for token in formula:
        if token in OPERATORS:
            height -= 1
        elif (index := angle_index(token)) is not None:
            height = height + 1 if index < num_angles else 0
        elif token not in FUNCTIONS:
            height = height + 1 if isinstance(token, float) and math.isfinite(token) else 0
        if height < 1:
            break
    if height != 1:
        raise ValueError(f"{formula} is no formula of finite numbers and {num_angles} angles.")


def substitute(formula: Formula, angles: Sequence[Any]) -> Any:
    """Evaluate a formula on NumPy numbers or on Qiskit's parameters."""
    stack: list[Any] = []
    for token in formula:
        if token in OPERATORS:
            right = stack.pop()
            stack[-1] = getattr(operator, str(token))(stack[-1], right)
        elif token in FUNCTIONS:
            own = getattr(stack[-1], str(token), None)
            stack[-1] = own() if own else float(getattr(np, str(token))(stack[-1]))
        else:
            stack.append(token if (index := angle_index(token)) is None else angles[index])
    return stack[0]
