"""Every pass that keeps what `main` does, by name, as a function from a module to a module."""

from relaylite import passes

_WITHOUT_OPTIONS = """AlterOpLayout AnnotateSpans DeadCodeElimination DynamicToStatic
    EliminateCommonSubexpr FoldConstant FuseOps Inline LambdaLift LazyGradientInit Legalize
    PartialEvaluate RemoveUnusedFunctions SimplifyExpr SimplifyInference ToANormalForm
    ToBasicBlockNormalForm ToGraphNormalForm"""


def _on_main(transform):
    """These transforms add globals to the module that they are given, so they get a copy."""

    def apply(mod):
        mod = mod.clone()
        mod["main"] = transform(mod["main"], mod)
        return mod

    return apply


PASSES = {
    **{name: getattr(passes, name)() for name in _WITHOUT_OPTIONS.split()},
    "DeadCodeElimination(inline_once)": passes.DeadCodeElimination(inline_once=True),
    "EtaExpand": passes.EtaExpand(expand_constructor=True, expand_global_var=True),
    "Defunctionalization": _on_main(passes.Defunctionalization),
    "ToCPS": _on_main(lambda main, mod: passes.un_cps(passes.to_cps(main, mod))),
}
