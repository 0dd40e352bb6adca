"""Random sequences of passes, and a way to run them that holds each to its contract."""

import contextlib
import io

from helpers.every_pass import PASSES

from relaylite.infer import infer_module
from relaylite.ir.type_traversal import rewrite_type
from relaylite.ir.types import UNIT, IncompleteType

#: The passes that reason about effects come up most often.
_FAVOURED = {"PartialEvaluate": 5, "DeadCodeElimination": 4, "LazyGradientInit": 3}


def random_pipeline(random, lengths):
    weights = [_FAVOURED.get(name, 1) for name in PASSES]
    return random.choices(list(PASSES), weights, k=random.choice(lengths))


def _unknown_as_unit(part):
    """Defunctionalization copies functions for each type, so it has to settle every one."""
    return UNIT if isinstance(part, IncompleteType) else part


def transformed(mod, pipeline):
    """`mod`, which is inferred, after the named passes, and inferred again."""
    signature = mod["main"].checked_type
    for done, name in enumerate(pipeline, 1):
        before, output = mod.functions_items(), io.StringIO()
        try:
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                result = PASSES[name](mod)
            assert not output.getvalue(), "a pass printed something"
            assert mod.functions_items() == before, "a pass changed its input"
            mod = infer_module(result)
            if name == "Defunctionalization":
                signature = rewrite_type(signature, _unknown_as_unit)
            if name == "AnnotateSpans" and str(mod["main"].checked_type) == str(signature):
                signature = mod["main"].checked_type  # Text has no names for unknown types.
            assert mod["main"].checked_type == signature, "a pass changed the type of main"
        except Exception as error:
            error.add_note(f"in the last of {pipeline[:done]}")
            raise
    return mod
