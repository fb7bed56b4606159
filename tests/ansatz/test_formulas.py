import numpy as np
import pytest

from qtabq.ansatz.formulas import FUNCTIONS, Function, evaluate, parse
from qtabq.ansatz.gate_angles import GateAngles
from qtabq.ansatz.plain import PlainCircuit, PlainGate

A, B = np.array([0.5, 2.0]), np.array([3.0, -0.25])


def test_a_formula_follows_pythons_arithmetic():
    functions = FUNCTIONS | {"min": Function(2, np.minimum)}
    formula = parse(" -a ** 2 - b / 4 % 3 + min(a, b, 1) // +sin(a)", "ab".index, functions)
    expected = -(A**2) - B / 4 % 3 + np.minimum(np.minimum(A, B), 1) // np.sin(A)
    np.testing.assert_array_equal(evaluate(formula, [A, B], functions), expected)


@pytest.mark.parametrize("text", ["a.real", "open(a)", "a +", "sin(a, b)", "'a'", "sin(x=a)"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match=r"Cannot|takes 1"):
        parse(text, "ab".index)


def test_a_parsed_angle_has_its_derivatives():
    gate = PlainGate("ry", (0,), (parse("-a / b - b", "ab".index),))
    angles = GateAngles(PlainCircuit(1, (0,), (("a", None), ("b", None)), (gate,)))
    values, partials = angles.evaluate(np.array([3.0, 2.0]))
    assert values == pytest.approx([-3.5])
    assert angles.chain(partials, np.ones(1)) == pytest.approx([-0.5, 3 / 4 - 1])
