"""AnnotateSpans: points every node at its place in the module's own text."""

from relaylite.formats import annotate_spans
from relaylite.passes.framework.manager import ModulePass, module_pass, register_pass


@register_pass
def AnnotateSpans() -> ModulePass:
    """Give the module that printing and then parsing would."""
    return module_pass(lambda mod, _: annotate_spans(mod), 0, "AnnotateSpans")
