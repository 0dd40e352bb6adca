"""`relay.vm.compile` with `VirtualMachine`, and `relay.build` with `GraphModule`."""

import numpy as np
import pytest
import tvm
from numpy.testing import assert_array_equal
from tvm import relay
from tvm.contrib import graph_executor, graph_runtime
from tvm.runtime.vm import Executable, VirtualMachine

MOD = relay.parse(
    """#[version = "0.0.5"]
    type Maybe { Just(int32), Nothing }
    def @main(%w: Tensor[(2), float32], %x: Tensor[(2), float32]) { (%x - %w, %x * %w) }
    def @wrap(%n: int32) { Just(%n) }
    def @fail() { match? (Nothing) { Just(%n) => %n } }
    """
)
W, X = np.float32([1, 2]), np.float32([5, 7])
EXPECTED = [X - W, X * W]


def assert_outputs(outputs):
    assert_array_equal([output.numpy() for output in outputs], EXPECTED)


@pytest.fixture
def vm():
    return VirtualMachine(relay.vm.compile(MOD, target=tvm.target.Target("llvm")), tvm.cpu())


def test_inputs_go_by_position_or_by_name(vm):
    assert_outputs(vm.invoke("main", W, X))
    assert_outputs(vm.run(X, w=tvm.nd.array(W)))
    assert [vm.get_input_index(name) for name in ("w", "x", "y")] == [0, 1, -1]


def test_each_function_keeps_a_copy_of_its_inputs(vm):
    changed = X.copy()
    vm.set_input("main", W, changed)
    vm.set_input("wrap", 3)
    changed[:] = 0
    assert_outputs(vm.invoke("main"))
    wrapped = vm.invoke("wrap")
    assert isinstance(wrapped, tvm.runtime.container.ADT)
    assert (wrapped.tag, wrapped[0].numpy()) == (MOD.get_type("Maybe")[1].tag, 3)


def test_inputs_are_set_one_at_a_time(vm):
    vm.set_one_input("main", 0, X)
    with pytest.raises(tvm.TVMError, match="no value has been set for x"):
        vm.run()
    vm.set_one_input("main", "w", W)
    vm.set_one_input("main", x=X)
    vm.invoke_stateful("main")
    assert_outputs(vm.get_outputs())


def test_outputs_are_written_to_the_callers_tensors(vm):
    outputs = [tvm.nd.empty((2,)), tvm.nd.empty((2,))]
    vm.invoke_with_outputs("main", {"w": W, "x": X}, outputs)
    assert_outputs(outputs)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda vm: vm.invoke("fail"), "match"),
        (lambda vm: vm.invoke("mian"), "no function @mian"),
        (lambda vm: vm.run(W), r"expected 2 inputs \(w, x\), got 1"),
        (lambda vm: vm.run(W, np.ones(3, "float32")), r"expected Tensor\[\(2\), float32\]"),
        (lambda vm: vm.set_one_input("main", "y", X), "no input 'y'"),
        (lambda vm: vm.get_outputs(), "no function has been invoked"),
        (lambda vm: vm.invoke_with_outputs("wrap", {"n": 1}, []), "expected 1 output"),
        (lambda vm: relay.vm.compile(MOD, "cuda"), "devices other than the CPU"),
        (lambda vm: Executable.load_exec(bytearray(b"\x00\xff"), None), "expected an executable"),
    ],
)
def test_a_mistake_is_named(vm, misuse, message):
    with pytest.raises(tvm.TVMError, match=message):
        misuse(vm)


def test_a_compiler_binds_parameters_and_its_result_can_be_saved():
    compiler = relay.vm.VMCompiler()
    compiler.set_params({"w": W})
    compiler.lower(MOD, "llvm")
    compiler.codegen()
    code, lib = compiler.get_exec().save()
    folder = tvm.contrib.utils.tempdir()
    lib.export_library(folder.relpath("lib.so"))
    loaded = Executable.load_exec(code, tvm.runtime.load_module(folder.relpath("lib.so")))
    assert isinstance(code, bytearray) and sorted(loaded.globals) == ["fail", "main", "wrap"]
    assert_outputs(VirtualMachine(loaded, tvm.cpu()).run(X))


def graph_outputs(module):
    return [module.get_output(index) for index in range(module.get_num_outputs())]


def test_a_built_library_keeps_its_weights_through_a_file(tmp_path):
    relay.build(MOD, "llvm", params={"w": W}).export_library(tmp_path / "lib.so")
    lib = tvm.runtime.load_module(str(tmp_path / "lib.so"))
    module = graph_executor.GraphModule(lib["default"](tvm.cpu()))
    module.set_input(0, X)
    module.run()
    assert_outputs(graph_outputs(module))
    assert_array_equal(module.get_output(1, tvm.nd.empty((2,))).numpy(), EXPECTED[1])


def test_a_built_function_unpacks_as_it_did_in_0_6():
    graph, lib, params = relay.build(MOD["main"], "llvm", None, {"w": W})
    module = graph_runtime.create(graph, lib, ctx=tvm.cpu(0))
    module.set_input("w", X)
    module.load_params(relay.save_param_dict(params))
    module.run(x=X.astype("float64"))
    assert_outputs(graph_outputs(module))
    with pytest.raises(tvm.TVMError, match="input x: expected"):
        module.set_input("x", np.ones(3))
    with pytest.raises(tvm.TVMError, match="there are 2 outputs"):
        module.get_output(2)


def test_an_input_may_be_called_key_or_value():
    key, value = (relay.var(name, shape=(2,)) for name in ("key", "value"))
    module = graph_executor.GraphModule(relay.build(value - key, "llvm", params={"key": W}))
    module.run(value=X)
    assert_array_equal(module.get_output(0).numpy(), X - W)


@pytest.fixture
def library():
    return relay.build(mod=MOD, target="llvm", params={"w": W})


def test_a_graph_describes_the_inputs_that_are_not_weights(library):
    assert library["default"](tvm.cpu()).get_input_info() == ({"x": (2,)}, {"x": "float32"})


def test_a_graph_sees_changes_to_an_input_that_it_did_not_copy(library):
    graph, x = library["default"](tvm.cpu()), tvm.nd.empty((2,))
    graph.set_input_zero_copy("x", x)
    x.copyfrom(X)
    graph.run()
    assert_outputs(graph_outputs(graph))
    graph.run(x=W)
    assert_array_equal(graph_outputs(graph)[0].numpy(), [0, 0])
    assert_array_equal(x.numpy(), X)


def test_graphs_share_weights(library, tmp_path):
    tvm.runtime.save_param_dict_to_file({"w": X}, tmp_path / "w.params")
    first, second = library["default"](tvm.cpu()), relay.build(MOD)["default"](tvm.cpu())
    second.share_params(first, (tmp_path / "w.params").read_bytes())
    second.run(x=X)
    assert_outputs(graph_outputs(second))
    assert second.get_input("w") is first.get_input("w")


def test_a_benchmark_runs_on_its_inputs_and_reports_each_round(vm, library):
    graph = library["default"](tvm.cpu())
    for timings in (
        vm.benchmark(tvm.cpu(), W, x=X, number=1, repeat=3),
        vm.module.time_evaluator("invoke", tvm.cpu(), number=2, repeat=3)("main"),
        graph.benchmark(tvm.cpu(), repeat=3, end_to_end=True, x=X),
        graph.module.time_evaluator("run", tvm.cpu(), repeat=3, min_repeat_ms=1)(),
    ):
        assert len(timings.results) == 3
        assert 0 < timings.min <= timings.median <= timings.max
        assert timings.mean == pytest.approx(np.mean(timings.results))
    assert_outputs(vm.get_outputs())
    assert_outputs(graph_outputs(graph))


@pytest.mark.parametrize("options", [{"number": 0}, {"reapet": 2}])
def test_timing_refuses_a_bad_option(vm, options):
    with pytest.raises(tvm.TVMError, match="time_evaluator"):
        vm.module.time_evaluator("invoke", tvm.cpu(), **options)


def test_a_module_that_names_its_executor_can_be_saved():
    mod = MOD.with_attr("executor", relay.backend.Executor("aot", {"link-params": True}))
    for loaded in (relay.parse(mod.astext()), tvm.ir.load_json(tvm.ir.save_json(mod))):
        assert loaded.attrs["executor"].name == "aot" and loaded.attrs["executor"]["link-params"]


def test_a_library_is_gzipped_by_its_name(tmp_path):
    relay.build(MOD, "llvm").export_library(tmp_path / "lib.gz")
    assert (tmp_path / "lib.gz").read_bytes().startswith(b"\x1f\x8b")
    assert_outputs(
        VirtualMachine(tvm.runtime.load_module(tmp_path / "lib.gz"), tvm.cpu()).run(x=X, w=W)
    )
