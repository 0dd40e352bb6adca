"""RemoveUnusedFunctions: keeps the functions that the entries mention, and every type."""

from collections.abc import Iterable

from relaylite.ir.expr import GlobalVar
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import post_order
from relaylite.passes.framework.manager import ModulePass, module_pass, register_pass


@register_pass
def RemoveUnusedFunctions(entry_functions: str | Iterable[str] | None = None) -> ModulePass:
    """`remove_unused_functions`, from `main` unless other entries are named."""
    entries = ["main"] if entry_functions is None else _listed(entry_functions)
    return module_pass(
        lambda mod, _: remove_unused_functions(mod, entries), 1, "RemoveUnusedFunctions"
    )


def remove_unused_functions(mod: IRModule, entries: str | Iterable[str] = ("main",)) -> IRModule:
    """A module without the functions that no entry reaches. Needs no types and adds none."""
    pending = [mod.get_global_var(name).name_hint for name in _listed(entries)]
    reached = set(pending)
    while pending:
        for node in post_order(mod[pending.pop()]):
            if isinstance(node, GlobalVar) and node.name_hint not in reached and node in mod:
                reached.add(node.name_hint)
                pending.append(node.name_hint)
    kept = mod.clone()
    for var in mod.get_global_vars():
        if var.name_hint not in reached:
            del kept[var]
    return kept


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
