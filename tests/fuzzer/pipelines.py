"""The passes to choose from, and a way to run them that holds each to its contract."""

import contextlib
import io

from relaylite import passes
from relaylite.infer import infer_module

_PLAIN = """PartialEvaluate DeadCodeElimination LazyGradientInit ToANormalForm ToGraphNormalForm
    ToBasicBlockNormalForm FoldConstant DynamicToStatic EliminateCommonSubexpr
    RemoveUnusedFunctions"""

#: By name, each a function from a module to a module.
STEPS = {
    **{name: getattr(passes, name)() for name in _PLAIN.split()},
    "DeadCodeElimination(inline_once)": passes.DeadCodeElimination(inline_once=True),
}
#: The passes that reason about effects come up most often.
_FAVOURED = {"PartialEvaluate": 6, "LazyGradientInit": 2}
_FAVOURED |= {"DeadCodeElimination": 3, "DeadCodeElimination(inline_once)": 3}


def random_pipeline(random, lengths):
    weights = [_FAVOURED.get(name, 1) for name in STEPS]
    return random.choices(list(STEPS), weights, k=random.choice(lengths))


def transformed(mod, pipeline):
    """`mod`, which is inferred, after the named passes, and inferred again."""
    signature = mod["main"].checked_type
    for done, name in enumerate(pipeline, 1):
        before, output = mod.functions_items(), io.StringIO()
        try:
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                result = STEPS[name](mod)
            assert not output.getvalue(), "a pass printed something"
            assert mod.functions_items() == before, "a pass changed its input"
            mod = infer_module(result)
            assert mod["main"].checked_type == signature, "a pass changed the type of main"
        except Exception as error:
            error.add_note(f"in the last of {pipeline[:done]}")
            raise
    return mod
