"""Products of small matrices, on chosen rows and in place.

At the usual bond dimensions BLAS spends most of its time on calls and on packing, and the rows that
share a digit would have to be copied together for it. Here a tile of the result stays in registers.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from qtabq.jit import compiled

# Doubles in a row of a tile: two vector registers. The sums are the same at any width.
_WIDE = 16 if binding.get_host_cpu_features().get("avx512f") else 8
_NARROW, _TALL = 4, 4
_DEPTH = 64  # terms at a time, whose factors stay in the first cache


def _tile(tall: int, doubles: int) -> Any:
    """Make the product of `tall` real rows or half as many complex ones, and so many `doubles`."""

    @intrinsic
    def tile(_: Any, out: Any, a: Any, b: Any, rows: Any, terms: Any, place: Any, add: Any) -> Any:
        parts = 1 + isinstance(out.dtype, types.Complex)
        width, height = max(doubles, parts), max(tall // parts, 1)
        vector, whole = ir.VectorType(ir.DoubleType(), width), ir.IntType(64)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            row, column, first, end = cgutils.unpack_tuple(builder, args[5])

            def address(argument: int, *at: Any) -> Any:
                kind = signature.args[argument]
                array = context.make_array(kind)(context, builder, args[argument])
                return cgutils.get_item_pointer(context, builder, kind, array, at)

            def chosen(argument: int, at: Any) -> Any:
                is_all = signature.args[argument] == types.none
                return at if is_all else builder.zext(builder.load(address(argument, at)), whole)

            def shuffled(one: Any, other: Any, order: list[int]) -> Any:
                return builder.shuffle_vector(
                    one, other, ir.VectorType(ir.IntType(32), width)(order)
                )

            own = [chosen(3, builder.add(row, whole(i))) for i in range(height)]
            zero = vector([0.0] * width)
            sums = [[cgutils.alloca_once_value(builder, zero) for _ in range(parts)] for _ in own]
            with cgutils.for_range(builder, end, first) as loop:
                k = chosen(4, loop.index)
                pointer = builder.bitcast(address(2, k, column), vector.as_pointer())
                line = builder.load(pointer, align=8, typ=vector)
                for i, totals in zip(own, sums, strict=True):
                    entry = builder.load(address(1, i, k))
                    for part, total in enumerate(totals):
                        number = builder.extract_value(entry, part) if parts == 2 else entry
                        lanes = builder.insert_element(zero, number, whole(0))
                        term = builder.fmul(shuffled(lanes, zero, [0] * width), line, flags=_FUSE)
                        builder.store(builder.fadd(builder.load(total), term, flags=_FUSE), total)
            for i, totals in zip(own, sums, strict=True):
                result, *imaginary = map(builder.load, totals)
                for half in imaginary:  # times i
                    order = [j - 1 if j % 2 else width + j + 1 for j in range(width)]
                    result = builder.fadd(result, shuffled(half, builder.fneg(half), order))
                pointer = builder.bitcast(address(0, i, column), vector.as_pointer())
                with builder.if_else(args[6]) as (adding, setting):
                    with adding:
                        before = builder.load(pointer, align=8, typ=vector)
                        builder.store(builder.fadd(before, result), pointer, align=8)
                    with setting:
                        builder.store(result, pointer, align=8)

        return types.void(out, a, b, rows, terms, types.UniTuple(types.int64, 4), types.bool_), emit

    return tile


_FUSE = ["contract"]
_tall_wide, _tall_narrow, _tall_one = (_tile(_TALL, own) for own in (_WIDE, _NARROW, 1))
_low_wide, _low_narrow, _low_one = (_tile(1, own) for own in (_WIDE, _NARROW, 1))


@compiled
def multiply(
    out: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    add: bool,
    rows: np.ndarray | None,
    terms: np.ndarray | None,
) -> None:
    """Set `out[rows]` to `a[rows][:, terms] @ b[terms]`, or `add` that to it. None takes them all.

    All have one type, float64 or complex128. The rows of `out` and `b` are contiguous.
    """
    height = len(out) if rows is None else len(rows)
    depth = len(b) if terms is None else len(terms)
    parts, width = out.itemsize // 8, out.shape[1]
    tall, wide, narrow = _TALL // parts, _WIDE // parts, _NARROW // parts
    for first in range(0, max(depth, 1), _DEPTH):
        end, adding, row = min(first + _DEPTH, depth), add or first > 0, 0
        while row < height:
            is_tall, column = row + tall <= height, 0
            while column < width:
                place = row, column, first, end
                if column + wide <= width:
                    if is_tall:
                        _tall_wide(out, a, b, rows, terms, place, adding)
                    else:
                        _low_wide(out, a, b, rows, terms, place, adding)
                    column += wide
                elif column + narrow <= width:
                    if is_tall:
                        _tall_narrow(out, a, b, rows, terms, place, adding)
                    else:
                        _low_narrow(out, a, b, rows, terms, place, adding)
                    column += narrow
                else:
                    if is_tall:
                        _tall_one(out, a, b, rows, terms, place, adding)
                    else:
                        _low_one(out, a, b, rows, terms, place, adding)
                    column += 1
            row += tall if is_tall else 1


@compiled
def transpose(matrix: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Return a contiguous copy of `matrix.T`, in the flat array `room`."""
    out = room[: matrix.size].reshape(matrix.shape[1], matrix.shape[0])
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = matrix[j, i]
    return out
