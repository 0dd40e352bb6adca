"""Scripts and the block builder: what they bind, how that prints, and when two are equal."""

import inspect
import pickle

import numpy as np
import pytest
from helpers.relax_programs import dataflow_module, listing, module_of

from relaylite import IRModule, relax
from relaylite.ir.equality import assert_structural_equal, structural_equal, structural_hash
from relaylite.ir.errors import DiagnosticError, RelayError
from relaylite.relax import op
from relaylite.relax.script import I, R, T, from_source

V = R.Tensor((2,), "float32")
WEIGHTS = R.const(np.array([[0.1, -0.0], [np.inf, np.nan]], "float32"))


def program(body, signature="x: V", result="gv"):
    return dataflow_module(signature, body, result, V=V)


@I.ir_module
class Everything:
    I.module_attrs({"level": 2, "tensors": [WEIGHTS.data], "name": 'a "b"'})

    @R.function
    def main(x: R.Tensor(("n", 2), "float32"), flag: R.Tensor((), "bool"), anything: R.Object):
        """A docstring is skipped."""
        n, m = T.int64(), T.int64()
        R.func_attr({"sizes": [1, 2]})
        with R.dataflow():
            y: R.Tensor(dtype="float32", ndim=2) = R.matmul(x, WEIGHTS)
            y = R.match_cast(y, R.Tensor((m, 2), "float32"))
            (a, b), c = R.split(y, 2, 1), R.shape([(m * n + 1) // 2 - n % 3])
            a += b
            R.output(a, c)

        @R.function
        def twice(z: R.Tensor((m, 1), "float32")):
            return z + a

        if flag:
            d = Everything.helper(a)
        elif R.logical_not(flag):
            e = twice(a)
            d = e
        else:
            d = R.const(np.zeros((0, 1), "float32"))
        return d, c, (), anything, R.TupleGetItem((x, x), 1)

    @R.function(private=True, pure=False)
    def impure(f: R.Callable((V,), V, False), s: R.Shape(ndim=1), x: V):
        return f(x)

    @R.function(private=True)
    def helper(x: R.Tensor):
        return R.exp(x)

    @T.prim_func
    def kernel(a: T.handle):
        T.evaluate(0)


def test_printed_text_parses_back_and_pickles():
    relax.analysis.check_well_formed(Everything)
    for original in (Everything, Everything["impure"]):
        text = original.script(show_meta=True)
        for copy in (from_source(text), pickle.loads(pickle.dumps(original))):
            assert_structural_equal(copy, original)
            assert structural_hash(copy) == structural_hash(original)
            assert copy.script(show_meta=True) == text
    assert 'metadata["relax.expr.Constant"][0]' in str(Everything)


def test_the_text_of_a_function():
    assert program("a = x + x\na = a * R.const(0.1)\ngv = (a,)")["main"].script() == (
        "@R.function\n"
        'def main(x: R.Tensor((2,), dtype="float32")) -> '
        'R.Tuple(R.Tensor((2,), dtype="float32")):\n'
        "    with R.dataflow():\n"
        '        a: R.Tensor((2,), dtype="float32") = R.add(x, x)\n'
        '        a_1: R.Tensor((2,), dtype="float32") = R.multiply(a, R.const(0.1, "float32"))\n'
        '        gv: R.Tuple(R.Tensor((2,), dtype="float32")) = (a_1,)\n'
        "        R.output(gv)\n"
        "    return gv"
    )


def test_awkward_names_are_printed_apart():
    params = [relax.Var(name, V) for name in ("R", "lambda", "1 x", "", "x", "x")]
    function = relax.Function(params, params)
    assert_structural_equal(from_source(function.script()), function)


def test_a_script_sees_the_enclosing_scope_and_is_not_run():
    size, axes, calls = 3, [0], []

    @R.function
    def total(x: R.Tensor((size,), "float32")):
        pieces = [x * R.const(float(k)) for k in range(2) if len(calls) == 0]
        return R.sum(R.concat(pieces), axis=axes), R.zeros(x.ty.shape[:1], x.ty.dtype)

    assert total.ret_ty == R.Tuple(R.Tensor((), "float32"), R.Tensor((3,), "float32"))
    assert total.attrs["global_symbol"] == "total"


def test_annotations_looser_than_the_inferred_type():
    @R.function
    def f(x: V) -> R.Tensor:
        y: R.Tensor(ndim=1) = x + x  # noqa: F841
        return x

    assert f.body.bindings[0].var.ty == R.Tensor(ndim=1)
    assert f.ret_ty == V


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gv = x + R.const(1)", "dtypes must agree"),
        ("gv = x + 1", r"wrap it in const"),
        ("gv = x + R.zeros((3,), 'float32')", "do not broadcast"),
        ("gv: R.Tensor((3,), 'float32') = x", "expected a value of type"),
        ("gv = y", "y is not defined"),
        ("gv = R.frobnicate(x)", "frobnicate"),
        ("gv = x[0]", "expected a tuple"),
        ("gv, other = (x,)", "expected 2 values, got 1"),
        ("gv = x == x", "R.equal"),
        ("gv = x if 0 == x else -x", "R.equal"),
        ("gv = x.__class__", "not part of the script syntax"),
        ("gv = (x +", "never closed"),
        ("x + x; gv = x", "not used"),
    ],
)
def test_a_fault_in_text_is_shown_with_its_line(line, message):
    with pytest.raises(DiagnosticError, match=message) as caught:
        program(f"a = x\n{line}")
    assert caught.value.span.line == 8
    assert line in str(caught.value)


def test_a_fault_in_a_file_points_at_the_expression():
    here = inspect.currentframe().f_lineno
    with pytest.raises(RuntimeError) as caught:

        @R.function
        def f(x: V):
            with R.dataflow():
                hidden = x + x
            return R.add(x, hidden)

    heading, line, marks = str(caught.value).splitlines()
    assert heading.startswith(f"{__file__}:{here + 7}:29: hidden is not visible")
    assert line[marks.index("^") :].startswith("hidden") and marks.count("^") == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def f(x):\n return x", "needs a type annotation"),
        ("def f(x: V):\n y = x", "must end with `return`"),
        ("def f(x: V) -> R.Tensor((3,)):\n return x", "declared as"),
        ("def f(x: V):\n for i in range(2): y = x\n return x", "not part of the script syntax"),
        ("def f(x: V):\n if x: y = x\n else: y = x\n return y", "expected a bool tensor"),
        ("def f(x: V, g: R.Callable([V], V, False)):\n return g(x)", "impure"),
        ("def f(x: V, g: R.Callable([V], V)):\n return g(x, x)", "expected 1 arguments"),
    ],
)
def test_a_bad_function_is_refused(text, message):
    with pytest.raises(DiagnosticError, match=message):
        from_source(f"@R.function\n{text}", {"V": V})


# Flattening


def test_operands_are_bound_depth_first_and_objects_are_remembered():
    def formula(x):
        builder, shared = relax.BlockBuilder.current(), op.exp(x)
        explicit = builder.emit(shared, "explicit")
        first = builder.emit(op.sin(shared) * (shared + op.exp(x)), "first")
        return builder.emit(shared, "alias"), (explicit, first)

    assert listing(module_of(formula, V)["main"]) == [
        "explicit = R.exp(x0)",
        "lv = R.exp(x0)",
        "lv1 = R.sin(lv)",
        "lv2 = R.exp(x0)",
        "lv3 = R.add(lv, lv2)",
        "first = R.multiply(lv1, lv3)",
        "alias = lv",
        "gv = (alias, (explicit, first))",
    ]


def test_a_diamond_of_shared_objects_flattens_in_linear_time():
    def formula(x):
        for _ in range(60):
            x = x + x
        return x

    assert len(module_of(formula, V)["main"].body.bindings) == 60


def test_neighbouring_blocks_of_a_kind_are_one():
    builder, x = relax.BlockBuilder(), relax.Var("x", V)
    with builder.function("f"):
        for _ in range(2):
            with builder.dataflow():
                y = builder.emit_output(x + x)
        builder.emit_func_output(y * y, [x])
    blocks = builder.get()["f"].body.blocks
    assert [(type(b), len(b.bindings)) for b in blocks] == [
        (relax.DataflowBlock, 2),
        (relax.BindingBlock, 1),
    ]


def test_a_builder_that_is_misused_says_so():
    builder, x = relax.BlockBuilder(), relax.Var("x", V)
    with pytest.raises(RelayError, match="no block"):
        builder.emit(x)
    with pytest.raises(RelayError, match="emit_func_output"), builder.function("f", [x]):
        pass
    with pytest.raises(RelayError, match="inside a dataflow"), builder.function("f", [x]):
        builder.emit_output(x)
    assert relax.BlockBuilder.current() is None
    assert not relax.analysis.well_formed(relax.Function([], x))
    nested = IRModule({"f": relax.Function([x], x + x + x)})
    assert not relax.analysis.well_formed(nested)
    assert relax.analysis.well_formed(relax.transform.Normalize()(nested))


# Equality


@pytest.mark.parametrize(
    ("left", "right", "equal"),
    [
        ("a = x + x\ngv = a", "b = x + x\ngv = b", True),
        ("a = x + x\ngv = a", "gv = x + x", False),
        ("a = -x\nb = R.exp(x)\ngv = a + b", "b = R.exp(x)\na = -x\ngv = a + b", False),
        ("gv: R.Tensor = x", "gv = x", False),
        ("gv = R.sum(x, 0)", "gv = R.sum(x, [0])", True),
        ("gv = R.sum(x, 0)", "gv = R.sum(x, -1)", False),
        ("gv = R.permute_dims(x)", "gv = R.permute_dims(x, [0])", False),
        ("gv = R.matmul(x, x)", "gv = R.matmul(x, x, out_dtype='void')", True),
        ("gv = R.const(0.0)", "gv = R.const(-0.0)", False),
        ("gv = R.const(1)", "gv = R.const(1, 'int32')", True),
        ("gv = R.const(1)", "gv = R.const(1, 'int64')", False),
    ],
)
def test_what_counts_in_equality(left, right, equal):
    assert structural_equal(program(left), program(right)) == equal


def test_outputs_symbols_and_free_variables_count():
    function = program("a = x\ngv = a")["main"]
    assert not structural_equal(function, function.without_attr("global_symbol"))
    both = from_source(function.script().replace("R.output(gv)", "R.output(a, gv)"))
    with pytest.raises(ValueError, match=r"bindings\[0\]\.var"):
        assert_structural_equal(function, both)
    x, y = relax.Var("x", V), relax.Var("y", V)
    assert not structural_equal(x + x, y + y)
    assert structural_equal(x + x, y + y, map_free_vars=True)


def test_size_variables_correspond_by_place():
    def reshaped(first, second, formula):
        signature = f"x: R.Tensor(('{first}', '{second}'), 'float32')"
        return program(f"gv = R.zeros(({formula},), 'int32')", signature)

    assert structural_equal(reshaped("a", "b", "a + 2 * b"), reshaped("z", "y", "y + z + y"))
    assert not structural_equal(reshaped("a", "b", "a + 2 * b"), reshaped("a", "b", "2 * a + b"))


def test_window_arguments_are_stored_in_their_long_form():
    x = relax.Var("x", R.Tensor((1, 1, 4, 4), "float32"))
    short = op.nn.max_pool2d(x, 2, padding=(1, 0))
    assert_structural_equal(short, op.nn.max_pool2d(x, [2, 2], 1, [1, 0, 1, 0], out_layout="NCHW"))
