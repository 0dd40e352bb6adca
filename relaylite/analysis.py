"""Questions about programs: equality, variables, kinds, match coverage, features and calls."""

from relaylite.infer import check_kind
from relaylite.ir.call_graph import CallGraph
from relaylite.ir.equality import (
    alpha_equal,
    assert_alpha_equal,
    assert_graph_equal,
    assert_structural_equal,
    first_difference,
    graph_equal,
    structural_equal,
    structural_hash,
)
from relaylite.ir.features import (
    Feature,
    all_dtypes,
    check_basic_block_normal_form,
    check_constant,
    count_layers,
    count_ops,
    detect_feature,
    list_op_freqs,
    post_order_visit,
)
from relaylite.ir.matching import unmatched_cases
from relaylite.ir.traversal import free_vars
from relaylite.ir.variables import (
    all_type_vars,
    all_vars,
    bound_type_vars,
    bound_vars,
    free_type_vars,
    well_formed,
)

__all__ = [
    "CallGraph",
    "Feature",
    "all_dtypes",
    "all_type_vars",
    "all_vars",
    "alpha_equal",
    "assert_alpha_equal",
    "assert_graph_equal",
    "assert_structural_equal",
    "bound_type_vars",
    "bound_vars",
    "check_basic_block_normal_form",
    "check_constant",
    "check_kind",
    "count_layers",
    "count_ops",
    "detect_feature",
    "first_difference",
    "free_type_vars",
    "free_vars",
    "graph_equal",
    "list_op_freqs",
    "post_order_visit",
    "structural_equal",
    "structural_hash",
    "unmatched_cases",
    "well_formed",
]
