import threading

import pytest
from helpers.pass_checks import program

from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Function, var
from relaylite.ir.module import IRModule
from relaylite.ir.tensor import Device
from relaylite.passes import (
    DeadCodeElimination,
    FunctionPass,
    InferType,
    LazyGradientInit,
    ModulePass,
    PartialEvaluate,
    PassContext,
    PassInstrument,
    PassTimingInstrument,
    PrintIR,
    Sequential,
    ToANormalForm,
    function_pass,
    module_pass,
    pass_instrument,
    pass_named,
)


@pytest.fixture
def mod():
    return program("def @main(%x: float32) { %x * %x }")


@pass_instrument
class Recorder:
    def __init__(self, events, label="", fails_in=None, refuses=()):
        self.events, self.label, self.fails_in, self.refuses = events, label, fails_in, refuses

    def note(self, hook, info=None):
        self.events.append(f"{self.label}{hook}" + (f" {info.name}" if info else ""))
        if hook == self.fails_in:
            raise KeyError(hook)

    def enter_pass_ctx(self):
        self.note("enter")

    def exit_pass_ctx(self):
        self.note("exit")

    def should_run(self, mod, info):
        self.note("ask", info)
        return info.name not in self.refuses

    def run_before_pass(self, mod, info):
        self.note("before", info)

    def run_after_pass(self, mod, info):
        self.note("after", info)


def passes_run(step, mod, **settings):
    events = []
    with PassContext(instruments=[Recorder(events)], **settings):
        step(mod)
    return [event.split()[1] for event in events if event.startswith("before")]


def noop(name, level, required=None):
    return module_pass(lambda mod, ctx: mod, level, name, required)


@pytest.mark.parametrize(
    ("constructor", "name", "level", "required", "kind"),
    [
        (InferType, "InferType", 0, [], ModulePass),
        (ToANormalForm, "ToANormalForm", 1, [], ModulePass),
        (PartialEvaluate, "PartialEval", 1, [], ModulePass),
        (DeadCodeElimination, "DeadCodeElimination", 1, ["InferType"], ModulePass),
        (LazyGradientInit, "LazyGradientInit", 2, [], FunctionPass),
    ],
)
def test_names_and_levels(constructor, name, level, required, kind):
    step = constructor()
    assert (step.info.name, step.info.opt_level, step.info.required) == (name, level, required)
    assert isinstance(step, kind) and name in str(step)
    assert pass_named(name).info.name == pass_named(constructor.__name__).info.name == name


def test_disabled_beats_required_which_beats_the_level(mod):
    steps = Sequential([noop("low", 2), noop("high", 3), noop("both", 0)])
    assert passes_run(steps, mod) == ["sequential", "low", "both"]
    settings = {"required_pass": ["high", "both"], "disabled_pass": ["both"]}
    assert passes_run(steps, mod, opt_level=1, **settings) == ["sequential", "high"]


def test_only_a_sequential_runs_prerequisites_or_heeds_the_level(mod):
    assert passes_run(DeadCodeElimination(), mod, opt_level=0) == ["DeadCodeElimination"]
    assert passes_run(Sequential([LazyGradientInit(), DeadCodeElimination()]), mod) == [
        "sequential",
        "LazyGradientInit",
        "InferType",
        "InferType",
        "DeadCodeElimination",
    ]
    with pytest.raises(RelayError, match="unknown pass 'Nope'"):
        Sequential([noop("needy", 0, ["Nope"])])(mod)


def test_a_module_pass_hands_back_what_it_returned(mod):
    other = IRModule()

    @module_pass(opt_level=1)
    class Choose:
        def __init__(self, replace):
            self.replace = replace

        def transform_module(self, mod, ctx):
            return other if self.replace else mod

    assert Choose(True)(mod) is other and Choose(False)(mod) is mod
    assert Choose(True).info.name == "Choose" and isinstance(Choose(True), ModulePass)


def test_a_function_pass_infers_and_leaves_its_input_alone(mod):
    x = var("x", "int32")

    @function_pass(opt_level=1)
    def replace(func, mod, ctx):
        return Function([x], x)

    mod["kept"] = mod["main"].with_attr("SkipOptimization", 1)
    result = replace(mod)
    assert replace.info.name == "replace" and isinstance(replace, FunctionPass)
    assert result["main"].ret_type.dtype == "int32"
    assert mod["main"].ret_type.dtype == result["kept"].ret_type.dtype == "float32"


def test_mistakes_are_named(mod):
    with pytest.raises(ValueError, match="opt_level"):
        module_pass(lambda mod, ctx: mod)
    with pytest.raises(TypeError, match="forgetful must return IRModule, got NoneType"):
        module_pass(lambda mod, ctx: None, 0, "forgetful")(mod)
    with pytest.raises(TypeError, match="call it to get the pass"):
        Sequential([InferType])
    with pytest.raises(TypeError, match="from_expr"):
        InferType()(mod["main"])
    with pytest.raises(TypeError, match="list of pass names"):
        PassContext(disabled_pass="InferType")
    with pytest.raises(TypeError, match="PassInstrument"):
        PassContext(instruments=[Recorder])


def test_print_ir(mod, capsys):
    assert PrintIR("here")(mod) is mod
    out, err = capsys.readouterr()
    assert out == "" and err.startswith("PrintIR(here):\n") and "multiply" in err


def test_hooks_run_in_list_order(mod):
    events = []
    with PassContext(instruments=[Recorder(events, "1"), Recorder(events, "2")]):
        noop("p", 0)(mod)
    hooks = ["enter", "ask p", "before p", "after p", "exit"]
    assert events == [label + hook for hook in hooks for label in "12"]


def test_one_refusal_skips_a_pass_unless_it_is_required(mod):
    events = []
    instruments = [Recorder(events, "1", refuses=["p", "q"]), Recorder(events, "2")]
    with PassContext(instruments=instruments, required_pass=["q"]):
        noop("p", 0)(mod)
        noop("q", 0)(mod)
    assert events[2:-2] == ["1ask p", "2ask p", "1before q", "2before q", "1after q", "2after q"]


@pytest.mark.parametrize(
    ("hook", "tail", "emptied"),
    [
        ("enter", ["1enter", "2enter", "1exit"], True),
        ("ask", ["1ask p", "2ask p", "1exit", "2exit", "3exit"], False),
        ("before", ["1before p", "2before p", "1exit", "2exit", "3exit"], False),
        ("after", ["1after p", "2after p", "1exit", "2exit", "3exit"], False),
        ("exit", ["3after p", "1exit", "2exit"], True),
    ],
)
def test_an_exception_in_a_hook_stops_the_round(mod, hook, tail, emptied):
    events, before = [], PassContext.current()
    context = PassContext(
        instruments=[Recorder(events, "1"), Recorder(events, "2", hook), Recorder(events, "3")]
    )
    with pytest.raises(KeyError), context:
        noop("p", 0)(mod)
    assert events[-len(tail) :] == tail
    assert (context.instruments == []) == emptied and PassContext.current() is before


def test_instruments_can_be_subclassed_and_need_no_hooks(mod):
    @pass_instrument
    class Loud(Recorder):
        def __init__(self, events):
            super().__init__(events, "!")

    class Quiet(PassInstrument):
        pass

    loud = Loud([])
    with PassContext(instruments=[loud, Quiet()]):
        pass
    assert loud.events == ["!enter", "!exit"]


def test_timing_on_the_default_context(mod):
    timing = PassTimingInstrument()
    PassContext.current().override_instruments([timing])
    try:
        Sequential([ToANormalForm()])(mod)
        lines = timing.render().splitlines()
    finally:
        PassContext.current().override_instruments(None)
    assert [line.split(":")[0] for line in lines] == ["sequential", "  ToANormalForm"]
    InferType()(mod)
    assert timing.render() == ""


def test_each_thread_has_its_own_context():
    levels = []
    with PassContext(opt_level=3):
        thread = threading.Thread(target=lambda: levels.append(PassContext.current().opt_level))
        thread.start()
        thread.join()
        levels.append(PassContext.current().opt_level)
    assert levels == [2, 3]


def test_older_positional_forms(mod):
    old = PassContext(3, Device(), ["a"], ["b"])
    assert (old.required_pass, old.disabled_pass, old.instruments) == (["a"], ["b"], [])
    seen = []
    with PassContext(2, None, None, lambda mod, info, is_before: seen.append(is_before)):
        Sequential([LazyGradientInit(), DeadCodeElimination()])(mod)
    assert seen == [True, False, True, False]
