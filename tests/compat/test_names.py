"""The names of `tvm`: those provided, those left out, and those that never existed."""

import importlib
import inspect
import sys
import types
from unittest import mock

import pytest
import tvm
from tvm import relay

import relaylite
from relaylite.compat import importer, install, left_out, names


def resolve(path):
    found = tvm
    for name in path.split(".")[1:]:
        found = getattr(found, name)
    return found


@pytest.mark.parametrize("era", [None, *names.BY_ERA])
def test_every_supported_name_resolves(era, follow):
    follow(era)
    for path in names.MODULES:
        module = importlib.import_module(path)
        assert isinstance(module, importer.Face), path
        assert not path.startswith("tvm.") or resolve(path) is module
        for name in dir(module):
            assert not isinstance(getattr(module, name), left_out.Placeholder), (path, name)


@pytest.mark.parametrize(
    ("native", "spellings"),
    [
        ("IRModule", "IRModule ir.IRModule ir.module.IRModule"),
        ("RelayError", "TVMError error.TVMError _ffi.base.TVMError"),
        ("NDArray", "nd.NDArray ndarray.NDArray runtime.NDArray runtime.ndarray.NDArray"),
        ("ADT", "runtime.container.ADT relay.backend.vmobj.ADT relay.backend.vm.ADT"),
        ("Function", "relay.Function relay.function.Function relay.expr.Function"),
        ("TypeKind", "relay.Kind relay.TypeKind ir.TypeKind relay.ty.Kind"),
        ("Any", "relay.Any tir.Any"),
        ("load_json", "load_json ir.load_json"),
        ("fromtext", "relay.fromtext parser.fromtext"),
        ("save_param_dict", "relay.save_param_dict runtime.save_param_dict"),
        ("while_loop", "relay.loops.while_loop"),
        ("sum", "relay.sum relay.op.sum relay.op.reduce.sum"),
        ("nn.dense", "relay.nn.dense relay.op.nn.dense"),
        ("analysis.Feature", "relay.Feature relay.feature.Feature relay.analysis.Feature"),
        ("transform.Sequential", "transform.Sequential relay.transform.Sequential"),
        ("transform.PassContext", "transform.PassContext relay.build_config"),
        ("transform.pass_instrument", "instrument.pass_instrument ir.instrument.pass_instrument"),
    ],
)
def test_every_spelling_gives_the_native_object(native, spellings):
    expected = relaylite
    for name in native.split("."):
        expected = getattr(expected, name)
    for spelling in spellings.split():
        assert resolve(f"tvm.{spelling}") is expected


def test_the_import_forms_of_old_programs():
    scope = {}
    exec(
        """
import topi.testing, tvm.relay.op as op
from topi.util import get_const_tuple
from tvm import te, topi, rpc, autotvm
from tvm._ffi.base import py_str
from tvm.contrib import graph_runtime, nvcc, util
from tvm.relay import *
from tvm.relay.dataflow_pattern import is_op, wildcard
from tvm.relay import Sequential, SpanCheck, _make, pretty_print
from tvm.relay.backend.interpreter import Interpreter
from tvm.relay.frontend.common import infer_type
from tvm.relay.op import _tensor_grad
from tvm.relay.op import op as _op, register_alter_op_layout
from tvm.relay.prelude import Prelude, StaticTensorArrayOps
from tvm.relay.testing import inception_v3, mlp
from tvm.rpc import *
from tvm.tir.expr import *
""",
        scope,
    )
    assert scope["Let"] is relay.Let and scope["IntImm"]("int32", 3) == 3
    assert scope["nn"] is relay.nn and scope["_op"].get("add") is scope["op"].get("add")


def test_every_left_out_name_imports_and_its_use_says_what_is_missing():
    for what, table in left_out.LEFT_OUT.items():
        for modules, listed in table.items():
            for path in (f"{m}.{name}" for m in modules.split() for name in listed.split()):
                if path not in names.MODULES:
                    with pytest.raises(tvm.TVMError) as caught:
                        resolve(path)()
                    assert str(caught.value).startswith(f"{path} is not available")
                    assert str(caught.value).endswith(f"relaylite leaves out {what}")


def test_a_left_out_name_survives_what_programs_do_in_passing():
    class Tuner(tvm.autotvm.tuner.Tuner):
        pass

    assert not isinstance(1, tvm.tir.PrimFunc) and not issubclass(int, tvm.tir.PrimFunc)
    assert inspect.unwrap(tvm.rpc) is tvm.rpc and not hasattr(tvm.rpc, "pytestmark")
    for use in (Tuner, tvm.te.compute, lambda: tvm.autotvm.GLOBAL_SCOPE["silent"]):
        with pytest.raises(NotImplementedError, match="relaylite leaves out"):
            use()


@pytest.mark.parametrize("path", ["tvm.realy", "tvm.relay.Fuction", "tvm.relay.nn.dens"])
def test_a_typo_is_an_ordinary_error(path):
    with pytest.raises(AttributeError, match=path.rpartition(".")[2]):
        resolve(path)
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module(path)


def test_a_name_can_be_patched():
    with mock.patch("tvm.relay.add", "patched"):
        assert relay.add == "patched"
    assert relay.add is relaylite.add


def test_install_refuses_to_hide_a_real_tvm(monkeypatch):
    real = types.ModuleType("tvm")
    real.__file__ = "somewhere/tvm/__init__.py"
    monkeypatch.setitem(sys.modules, "tvm", real)
    with pytest.raises(relaylite.RelayError, match="real TVM is already imported.*somewhere"):
        install()


@pytest.mark.parametrize("era", ["0.5", 0.6])
def test_install_refuses_an_unknown_era(era):
    with pytest.raises(relaylite.RelayError, match="unknown era"):
        install(era)


def test_a_star_import_of_what_is_left_out_is_refused_by_name_at_its_use():
    program = """
from tvm.autotvm.tuner import *
from tvm.relay import *
def tune(): return XGBTuner(len([]))
def place(): return device_copy(var("x"))
"""
    exec(program, scope := {})
    assert "len" not in scope and scope["var"] is relay.var
    with pytest.raises(tvm.TVMError, match="tuner.XGBTuner is not available.*tuning"):
        scope["tune"]()
    with pytest.raises(tvm.TVMError, match="relay.device_copy is not available.*devices"):
        scope["place"]()
