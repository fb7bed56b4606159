"""Four-wide vector arithmetic for numba.

LLVM leaves short loops over two runs of one array scalar, as it cannot rule out an overlap. These
few operations say what is meant; the compiler maps them to AVX, NEON or plain scalars.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 4
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("qtabq.Lanes")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8, typ=_VECTOR)

    return Lanes()(array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return types.void(array, types.int64, lanes), emit


@intrinsic
def spread(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = _VECTOR(ir.Undefined)
        for lane in range(WIDTH):
            lanes = builder.insert_element(lanes, args[0], ir.IntType(32)(lane))
        return lanes

    return Lanes()(types.float64), emit


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = ir.DoubleType()(0)
        for lane in range(WIDTH):
            result = builder.fadd(result, builder.extract_element(args[0], ir.IntType(32)(lane)))
        return result

    return types.float64(lanes), emit


def _shuffle(*order: int) -> Any:
    """Pick four of two vectors' eight lanes."""

    @intrinsic
    def pick(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.shuffle_vector(*args, ir.VectorType(ir.IntType(32), WIDTH)(list(order)))

        return left(left, right), emit

    return pick


evens, odds = _shuffle(0, 4, 2, 6), _shuffle(1, 5, 3, 7)
fronts, backs = _shuffle(0, 1, 4, 5), _shuffle(2, 3, 6, 7)


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=["contract"])

        return left(left, right), emit

    @overload(operation)
    def _(left, right):  # type: ignore[no-untyped-def]  # numba compares the signatures
        if isinstance(left, Lanes) and isinstance(right, Lanes):
            return lambda left, right: apply(left, right)
        return None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
