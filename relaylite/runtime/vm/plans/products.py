"""Plans for matrix products of floats. Those of single matrices are for the scheduler to batch."""

import math
from dataclasses import replace

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels import jobs, loops, panels, row_products
from relaylite.runtime.vm.kernels.simd import item_bytes
from relaylite.runtime.vm.memory import in_order
from relaylite.runtime.vm.plans.builder import Request, Value
from relaylite.runtime.vm.plans.plan import Plan

#: A product with more rows than this gains nothing from being batched.
_BATCHED_ROWS = 256
#: Beyond this many terms, the kernels' float32 sums would start to lose digits.
_MOST_TERMS = {"plain": 1 << 16, "transposed": 1 << 15, "outer": 1 << 18}
_KEPT_PANEL_BYTES = 4 << 20
_TILE_ROWS, _TILE_COLUMNS, _SPAN = 96, 128, 2048


def product(call: Request) -> Value | None:
    (left, right), dtype = call.inputs, call.result.dtype
    left_transposed = call.attributes.get("transpose_a", False)
    right_transposed = call.attributes.get("transpose_b", True)
    batch = math.prod(right.dims[:-2])
    if len(right.dims) < 2 or (left_transposed and len(left.dims) < 2):
        return None
    if (left_transposed or len(right.dims) > 2) and left.dims[:-2] != right.dims[:-2]:
        return None
    if dtype not in ("float32", "float64") or left.dtype != dtype or right.dtype != dtype:
        return None
    if left.is_zero or right.is_zero or not left.shape.size or not call.result.size:
        return call.builder.zeros(call.result)
    n, k = right.dims[-2:] if right_transposed else right.dims[:-3:-1]
    m = left.shape.elements // (batch * k)
    if k == 1 or (left_transposed and not right_transposed and min(m, n) > 1):
        form = "outer"
    else:
        if n == 1 and m > 1:  # a weight times a column
            left, right, m, n, right_transposed = right, left, 1, m, not left_transposed
        elif left_transposed and m > 1:
            axes = [*range(len(left.dims) - 2), -1, -2]
            left = call.builder.call("transpose", left, axes=axes)
        form = "transposed" if right_transposed else "plain"
    is_long = dtype == "float32" and k > _MOST_TERMS[form]
    if batch > 1 or is_long:
        plan = _by_tiles(form, dtype, batch, m, n, k, is_long)
    else:
        plan = _scheduled(form, dtype, m, n, k)
    plan.work = batch * m * n * k
    if plan.kind == at.OUTER_PRODUCT:
        plan.swapped = replace(_scheduled(form, dtype, n, m, k), work=plan.work)
    result: Value = call.builder.apply(plan, call.result, left, right)
    return result


def _kernels(form: str, dtype: str, k: int) -> tuple[int, int, int]:
    """One for few rows, the most rows that it should be given, and one for more."""
    if form == "outer":
        return 0, 0, panels.outer_products(dtype)
    transposed = form == "transposed"
    few = row_products.rows_by_transposed if transposed else row_products.rows_by_plain
    return few(dtype), row_products.most_rows(transposed, k), panels.many_rows(transposed, dtype)


def _scheduled(form: str, dtype: str, m: int, n: int, k: int) -> Plan:
    few, few_rows, many = _kernels(form, dtype, k)
    size = item_bytes(dtype)
    fields = {
        at.M: m,
        at.N: n,
        at.K: k,
        at.ITEM_BYTES: size,
        at.STRIDE: size * (k if form == "transposed" else n),
        at.FEW_ROWS_KERNEL: few,
        at.FEW_ROWS: few_rows,
        at.ADD_KERNEL: loops.addition(dtype),
    }
    strips = -(-n * size // jobs.strip_bytes())
    panel_bytes = strips * panels.bytes_of_a_strip(k, dtype)
    fields[at.PANEL_BYTES] = panel_bytes if panel_bytes <= _KEPT_PANEL_BYTES else 0
    kind = at.ROW_PRODUCT if m <= _BATCHED_ROWS else at.PRODUCT
    if form == "outer":
        kind = at.OUTER_PRODUCT
    return Plan(many, in_order(fields), strips, kind, accumulates=True, sparse=k == 1)


def _by_tiles(form: str, dtype: str, batch: int, m: int, n: int, k: int, is_long: bool) -> Plan:
    rows, columns, span = min(m, at.BATCH_ROWS), n, k
    if is_long:
        rows, columns, span = min(m, _TILE_ROWS), min(n, _TILE_COLUMNS), _SPAN
    if form == "outer":
        span = at.BATCH_ROWS
    few, few_rows, many = _kernels(form, dtype, span)
    tiles = -(-m // rows), -(-n // columns)
    tiling = jobs.Tiling(few if rows <= few_rows else many, m, n, k, rows, columns, *tiles, span)
    kernel = jobs.by_tiles(form, dtype, is_long)
    return Plan(kernel, tiling, batch * math.prod(tiles), scratch_bytes=at.SCRATCH_BYTES // 2)
