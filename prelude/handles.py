"""`Prelude`: the definitions of prelude.rly as Python attributes, for building programs."""

from typing import TYPE_CHECKING, Any

from relaylite.ir.expr import Constructor, GlobalVar
from relaylite.ir.module import IRModule, UndefinedName
from relaylite.ir.types import GlobalTypeVar
from relaylite.prelude.libraries import import_from_std, library


class Prelude:
    """Adds the Prelude to `mod`, or to a new module.

    Each of its functions is an attribute of the same name, such as `p.map` and `p.foldl`.
    """

    def __init__(self, mod: IRModule | None = None) -> None:
        self.mod = IRModule() if mod is None else mod
        self.load_prelude()

    def load_prelude(self) -> None:
        import_from_std(self.mod, "prelude.rly")
        self.l, self.cons, self.nil = self.mod.get_type("List")
        self.optional, self.some, self.none = self.mod.get_type("Option")
        self.tree, self.rose = self.mod.get_type("Tree")
        for var in library("prelude.rly").get_global_vars():
            setattr(self, var.name_hint, self.mod.get_global_var(var.name_hint))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    # Definitions that exist once for each dtype are named `canonical_dtype`.

    def get_name(self, canonical: str, dtype: str) -> str:
        return f"tensor_{dtype}_t" if canonical == "tensor_t" else f"{canonical}_{dtype}"

    def get_global_var(self, canonical: str, dtype: str) -> GlobalVar:
        return self.mod.get_global_var(self.get_name(canonical, dtype))

    def get_type(self, canonical: str, dtype: str) -> GlobalTypeVar:
        return self.mod.get_global_type_var(self.get_name(canonical, dtype))

    def get_ctor(self, ty_name: str, canonical: str, dtype: str) -> Constructor:
        name = self.get_name(canonical, dtype)
        for constructor in self.mod[self.mod.get_global_type_var(ty_name)].constructors:
            if constructor.name_hint == name:
                return constructor
        raise UndefinedName(f"type {ty_name} has no constructor {name}")
