"""The operators of the first release.

A program written then may define an operator of its own under any other name, such as `log1p`, so
a later built-in one gives its name up on request. This list never grows.
"""

_NAMES = """
abs acos acosh add all annotation.checkpoint annotation.stop_fusion any arange argmax argmin argsort
asin asinh atan atanh bitwise_and bitwise_not bitwise_or bitwise_xor broadcast_to broadcast_to_like
cast cast_like ceil clip collapse_sum_like collapse_sum_to concatenate contrib_reverse_reshape copy
cos cosh cumsum divide dyn.broadcast_to dyn.expand_dims dyn.full dyn.nn.pad dyn.one_hot dyn.ones
dyn.reshape dyn.squeeze dyn.strided_slice dyn.tile dyn.topk dyn.zeros equal erf exp expand_dims
floor floor_divide floor_mod full full_like gather gather_nd greater greater_equal isfinite isinf
isnan left_shift less less_equal log log10 log2 logical_and logical_not logical_or logical_xor
logsumexp max maximum mean min minimum mod multiply ndarray_size negative nn.avg_pool2d
nn.avg_pool2d_grad nn.batch_flatten nn.batch_matmul nn.batch_norm nn.bias_add nn.conv1d nn.conv2d
nn.conv2d_backward_weight nn.conv2d_transpose nn.cross_entropy nn.cross_entropy_with_logits nn.dense
nn.dilate nn.dropout nn.global_avg_pool2d nn.layer_norm nn.leaky_relu nn.log_softmax nn.matmul
nn.max_pool2d nn.max_pool2d_grad nn.max_pool2d_indices nn.nll_loss nn.pad nn.relu nn.softmax
not_equal one_hot ones ones_like power prod repeat reshape reshape_like reverse right_shift round
rsqrt scatter scatter_add scatter_elements scatter_nd shape_of sigmoid sign sin sinh slice_like sort
split split_like sqrt squeeze stack stop_gradient strided_set strided_slice subtract sum take
take_backward tan tanh tile topk transpose trilu trunc variance where zeros zeros_like
"""
RELEASED_NAMES = frozenset(_NAMES.split())
