"""Processor instructions for compiled loops: sets of rows as words, and vector arithmetic.

LLVM leaves short loops over two runs of one array scalar, as it cannot rule out an overlap. The
vector operations say what is meant, for four doubles or 32 singles at a time; the compiler maps
them to AVX, NEON or plain scalars.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

ONE = np.uint64(1)


def pack_rows(flags: np.ndarray) -> np.ndarray:
    """Pack Booleans (sets, rows) into words (sets, words); row i is bit i % 64 of word i // 64."""
    packed = np.zeros((len(flags), -(-flags.shape[1] // 64) * 8), np.uint8)
    packed[:, : -(-flags.shape[1] // 8)] = np.packbits(flags, axis=1, bitorder="little")
    return packed.view(np.uint64)


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of a word's lowest 1."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], context.get_constant(types.boolean, True))

    return types.uint64(types.uint64), emit


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.uint64), emit


WIDTH = 4
SINGLE_WIDTH = 32  # four AVX registers, so that one operation need not wait for the last
_VECTORS = {
    types.float64: ir.VectorType(ir.DoubleType(), WIDTH),
    types.float32: ir.VectorType(ir.FloatType(), SINGLE_WIDTH),
}


class Lanes(types.Type):
    def __init__(self, element: Any) -> None:
        self.vector = _VECTORS[element]
        super().__init__(f"qtabq.Lanes({element})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.vector)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    vector = _VECTORS[signature.args[0].dtype]
    return builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        return builder.load(address, align=array.dtype.bitwidth // 8, typ=_VECTORS[array.dtype])

    return Lanes(array.dtype)(array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(
            args[2], _address(context, builder, signature, args), align=array.dtype.bitwidth // 8
        )

    return types.void(array, types.int64, lanes), emit


@intrinsic
def spread(_: Any, value: Any) -> Any:
    element = types.float32 if value == types.float32 else types.float64

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = _VECTORS[element](ir.Undefined)
        for lane in range(_VECTORS[element].count):
            lanes = builder.insert_element(lanes, args[0], ir.IntType(32)(lane))
        return lanes

    return Lanes(element)(element), emit


@intrinsic
def where_greater(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args[:2]), *args[2:])

    return then(left, right, then, otherwise), emit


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
