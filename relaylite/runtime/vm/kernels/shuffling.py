"""Making vectors from elements that do not lie side by side."""

from collections.abc import Sequence

from llvmlite import ir

from relaylite.runtime.vm.kernels.simd import Value


def vector_of(scalars: Sequence[Value]) -> Value:
    kernel, vector = scalars[0].kernel, scalars[0].repeated(len(scalars)).llvm
    for lane, scalar in enumerate(scalars[1:], 1):
        vector = kernel.builder.insert_element(vector, scalar.llvm, ir.IntType(32)(lane))
    return Value(kernel, vector, scalars[0].dtype)


def transposed(square: list[Value]) -> list[Value]:
    """Each round swaps the off-diagonal blocks of one size."""
    lanes = span = len(square)
    while span := span // 2:
        low = [lane + (lanes - span) * bool(lane & span) for lane in range(lanes)]
        high = [pick + span for pick in low]
        square = [
            square[row & ~span].shuffled(high if row & span else low, square[row | span])
            for row in range(lanes)
        ]
    return square
