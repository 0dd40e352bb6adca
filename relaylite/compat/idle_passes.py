"""Passes that Relay's compiler needed and the VM does not. Pipelines that name them still run."""

from relaylite.passes.framework.instruments import PassInfo
from relaylite.passes.framework.manager import BuiltInFunctionPass, FunctionPass, register_pass


@register_pass
def FuseOps(fuse_opt_level: int = -1) -> FunctionPass:
    """Only infers types: the VM groups operators as it runs them."""
    return _unchanged(0, "FuseOps")


@register_pass
def Legalize(legalize_map_attr_name: str = "FTVMLegalize") -> FunctionPass:
    """Only infers types: the VM runs every operator as it is."""
    return _unchanged(1, "Legalize")


@register_pass
def AlterOpLayout() -> FunctionPass:
    """Only infers types: the VM runs every layout as it is."""
    return _unchanged(3, "AlterOpLayout")


def _unchanged(opt_level: int, name: str) -> FunctionPass:
    return BuiltInFunctionPass(lambda mod: mod, PassInfo(opt_level, name))
