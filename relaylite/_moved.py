"""Keeps released import paths working, in programs and in pickles, after the code has moved.

An old path gives the very module that now holds the code, so classes and state are shared.
Internal modules that no released `__all__`, example or pickle can name are left out.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

#: (old package, new package) -> the modules that moved, `old=new` if renamed on the way
_MOVES = {
    ("", "api"): "callables data sources",
    ("", "views"): "drawing formulas",
    ("passes", "compat"): "accepted=idle_passes",
    ("passes", "passes.autodiff"): "gradient_pass",
    ("passes", "passes.forms"): "a_normal_form=a_normal basic_blocks cps graph_form=graph",
    ("passes", "passes.framework"): "context effects instruments manager rewriting spans",
    ("passes", "passes.functions"): "defunctionalization eta_expansion inline lambda_lift",
    ("passes", "passes.lazy"): "lazy_init=gradient_init",
    ("passes", "passes.partial"): "partial_eval=evaluator",
    ("passes", "passes.simplify"): (
        "common_subexpr constants dead_code inference_operators peephole unused_functions"
    ),
    ("runtime", "compat"): "executable runners timing",
}
#: Passes that only legacy pipelines need. `passes` and `transform` were released with them.
_IDLE_PASSES = ("AlterOpLayout", "FuseOps", "Legalize")


def _path(package: str, module: str) -> str:
    return ".".join(filter(None, ("relaylite", package, module)))


MODULES = {
    _path(old_package, old): _path(new_package, new or old)
    for (old_package, new_package), modules in _MOVES.items()
    for old, _, new in (module.partition("=") for module in modules.split())
}


class _Forwarder(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever `sys.modules` holds once the module has run.
        sys.modules[module.__name__] = importlib.import_module(MODULES[module.__name__])


def install() -> None:
    """Answer imports of the old paths. Those already loaded are attributes of their old parents."""
    sys.meta_path.insert(0, _Forwarder())
    idle = importlib.import_module("relaylite.compat.idle_passes")
    for face in (sys.modules["relaylite.passes"], sys.modules["relaylite.transform"]):
        vars(face).update({name: getattr(idle, name) for name in _IDLE_PASSES})
        face.__all__.extend(_IDLE_PASSES)
    for old, new in MODULES.items():
        if new in sys.modules:
            importlib.import_module(old)
