"""Plans for matrix products, which the scheduler batches."""

import math

import numpy as np

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels import blas, loops, panels, row_products
from relaylite.runtime.vm.kernels.simd import item_bytes
from relaylite.runtime.vm.memory import in_order
from relaylite.runtime.vm.plans.builder import Request
from relaylite.runtime.vm.plans.plan import Plan

_FLOATS = ("float32", "float64")
#: A product with more rows than this gains nothing from being batched.
_BATCHED_ROWS = 32
_BLAS_LIMIT = 2**31


def product(call: Request) -> Plan | None:
    (left, right), dtype = call.operands, call.result.dtype
    left_transposed = call.attributes.get("transpose_a", False)
    right_transposed = call.attributes.get("transpose_b", True)
    batch = math.prod(right.dims[:-2])
    if len(right.dims) < 2 or (left_transposed and len(left.dims) < 2):
        return None
    if (left_transposed or len(right.dims) > 2) and left.dims[:-2] != right.dims[:-2]:
        return None
    if dtype not in _FLOATS or left.dtype != dtype or right.dtype != dtype or not left.size:
        return None
    n, k = right.dims[-2:] if right_transposed else right.dims[:-3:-1]
    m = math.prod(left.dims) // (batch * k)
    if max(m, n, k) >= _BLAS_LIMIT:
        return None
    kind, swapped = at.PRODUCT, False
    if batch == 1 and (k == 1 or (left_transposed and not right_transposed and min(m, n) > 1)):
        kind, left_transposed, right_transposed = at.OUTER_PRODUCT, True, False
    elif batch == 1:
        if n == 1 and m > 1:  # a weight times a column
            m, n, swapped, right_transposed = 1, m, True, not left_transposed
        left_transposed = left_transposed and m > 1
        kind = at.ROW_PRODUCT if m <= _BATCHED_ROWS and not left_transposed else at.PRODUCT
    plan = Plan(kind=kind, work=batch * m * n * k, zero_if_any=(0, 1), accumulates=True)
    plan.reads, plan.sparse = (1, 0) if swapped else (0, 1), kind == at.OUTER_PRODUCT and k == 1
    fields = {
        at.MATRICES: batch,
        at.M: m,
        at.N: n,
        at.K: k,
        at.ITEM_BYTES: item_bytes(dtype),
        at.LEFT_TRANSPOSED: left_transposed,
        at.RIGHT_TRANSPOSED: right_transposed,
        at.GEMM: blas.gemm_address(dtype),
        at.ONE: int.from_bytes(np.ones((), dtype).tobytes(), "little"),
        at.ADD_KERNEL: loops.addition(dtype),
    }
    if kind == at.OUTER_PRODUCT:
        fields[at.PANEL_KERNEL] = panels.outer_products(dtype)
    elif not left_transposed:
        kernel = row_products.rows_by_transposed if right_transposed else row_products.rows_by_plain
        plan.kernel = kernel(dtype)
        fields[at.KERNEL_ROWS] = row_products.most_rows(right_transposed, k)
        fields[at.PANEL_KERNEL] = panels.many_rows(bool(right_transposed), dtype)
    plan.parameters = in_order(fields)
    return plan
