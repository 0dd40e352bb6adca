"""Runs passes on programs given as text, and checks the IR after each one."""

from collections import Counter

import numpy as np

from relaylite.formats import parse
from relaylite.infer import infer_module
from relaylite.ir.equality import assert_structural_equal
from relaylite.ir.expr import Call
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import binders, post_order
from relaylite.runtime import create_executor

HEADER = '#[version = "0.0.5"]\n'


def program(text, *libraries):
    """The inferred module for `text`, in which `T` stands for a vector of three floats."""
    base = IRModule()
    for library in libraries:
        base.import_from_std(library)
    for before in (": ", "-> ", "(", "[", ", "):
        for after in (",", ")", " ", "]"):
            text = text.replace(f"{before}T{after}", f"{before}Tensor[(3), float32]{after}")
    return parse(HEADER + text, init_module=base)


def check_ir(mod, blame):
    """`mod` inferred afresh, which checks its scopes and types, after checking its binders."""
    for var, function in mod.functions_items():
        bound = [var for node in post_order(function) for var in binders(node)]
        assert len(set(bound)) == len(bound), f"{blame} bound a variable twice in @{var.name_hint}"
    try:
        return infer_module(mod)
    except Exception as error:
        raise AssertionError(f"{blame} left an ill-typed module: {error}\n{mod}") from error


def apply(mod, *passes):
    """Run the passes. Each must leave its input alone, give valid IR and keep every signature."""
    typed = infer_module(mod)
    for step in passes:
        functions = mod.functions_items()
        result = step(mod)
        assert mod.functions_items() == functions, f"{step} changed its input"
        checked = check_ir(result, step)
        for var, function in typed.functions_items():
            if var in checked:
                assert checked[var].checked_type == function.checked_type, f"{step} retyped {var}"
        mod, typed = result, checked
    return typed


def assert_becomes(before, passes, after, *libraries):
    """The passes turn `main` of one text into that of the other, and keep the other globals."""
    got = apply(program(before, *libraries), *passes)
    expected = program(after, *libraries)
    assert_structural_equal(got["main"], expected["main"], map_free_vars=True)


def leaves(value):
    """The tensors and constructor tags of a result, flattened."""
    found, pending = [], [value]
    while pending:
        value = pending.pop()
        if hasattr(value, "numpy"):
            found.append(value.numpy())
        else:
            found.append(np.array(value.tag))
            pending += reversed(list(value))
    return found


def run(mod, *args):
    return leaves(create_executor("reference", mod=mod).evaluate()(*args))


def assert_same_results(mod, passes, *argument_lists):
    """The reference evaluator gives the same results after the passes. Returns their output."""
    result = apply(mod, *passes)
    for args in argument_lists:
        for got, expected in zip(run(result, *args), run(mod, *args), strict=True):
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
            np.testing.assert_allclose(got, expected, rtol=1e-6)
    return result


def count_nodes(expr):
    """Distinct nodes by class name, and operator calls by the operator's name as well."""
    nodes = post_order(expr)
    calls = [node.op.name for node in nodes if isinstance(node, Call) and isinstance(node.op, Op)]
    return Counter(calls) + Counter(type(node).__name__ for node in nodes)
