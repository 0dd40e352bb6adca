"""What an operator makes of no elements is an ordinary zero, which hides no NaN or infinity."""

import numpy as np
import pytest
from helpers.vm_checks import assert_matches_reference, tensor

#: Each has three elements or one, from an `%e` of no rows and three columns.
ZEROS = {
    "sum": "sum(%e, axis=[0])",
    "total": "sum(%e)",
    "integer sum": 'cast_like(sum(cast(%e, dtype="int32"), axis=[0]), %e)',
    "product": "sum(nn.matmul(%e, %e, transpose_a=True), axis=[0])",
    "dense": "take(nn.dense(transpose(%e), transpose(%e)), 0, axis=0)",
    "batch": "sum(nn.batch_matmul(expand_dims(%e, axis=0), expand_dims(%e, axis=0), "
    "transpose_a=True, transpose_b=False))",
    "einsum": 'einsum((%e, %e), equation="ij,ij->j")',
    "pad": "nn.pad(%e, 0, pad_width=[[1, 0], [0, 0]])",
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("zeros", ZEROS.values(), ids=ZEROS)
def test_a_product_with_it_keeps_nan(zeros, dtype):
    rows = tensor("?", 3, dtype=dtype)
    source = f"""def @main(%rows: {rows}, %x: {rows}) {{
      let %e = tanh(%rows);
      %x * {zeros}
    }}"""
    x = np.resize(np.array([np.nan, np.inf, 2, -np.inf], dtype), (40, 3))
    assert_matches_reference(source, np.ones((0, 3), dtype), x)
