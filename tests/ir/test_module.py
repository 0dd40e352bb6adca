"""`IRModule`."""

import copy

import pytest

import relaylite as relay
from relaylite.ir.traversal import post_order

X = relay.var("x", "float32")
IDENTITY = relay.Function([X], X)


def two_cases(name):
    header = relay.GlobalTypeVar(name)
    return relay.TypeData(header, [], [relay.Constructor(case, [], header) for case in "AB"])


def test_a_function_is_stored_untouched_under_a_name_or_a_global():
    mod, var = relay.IRModule(), relay.GlobalVar("f")
    assert mod and not mod.attrs
    mod[var] = IDENTITY
    assert mod["f"] is mod[var] is IDENTITY and mod.get_global_var("f") is var
    assert mod.functions.items()[0] == (var, IDENTITY)
    del mod["f"]
    assert "f" not in mod and var not in mod


def test_rebinding_keeps_the_global_and_may_change_the_type():
    mod = relay.IRModule({"f": IDENTITY})
    var = mod.get_global_var("f")
    mod._add("f", relay.Function([], relay.const(1)), True)
    assert mod.get_global_vars() == [var]
    assert var.checked_type == relay.FuncType([], relay.scalar_type("int32"))


def test_other_expressions_are_wrapped():
    mod = relay.IRModule({"f": IDENTITY})
    mod["one"], mod["g"] = relay.const(1), mod.get_global_var("f")
    assert not mod["one"].params
    assert mod["g"].body.op is mod.get_global_var("f") and mod["g"].body.args == mod["g"].params


def test_only_from_expr_turns_free_variables_into_parameters():
    y = relay.var("y")
    assert relay.IRModule.from_expr(y + X)["main"].params == (y, X)
    with pytest.raises(relay.RelayError, match="@f has free variables: %y"):
        relay.IRModule()["f"] = relay.Function([X], X + y)


def test_a_missing_name_is_reported_with_those_that_exist():
    mod = relay.IRModule({"main": IDENTITY})
    with pytest.raises(relay.RelayError, match=r"no function @mian \(it has main\)"):
        mod["mian"]
    with pytest.raises(relay.RelayError, match="no type List"):
        mod.get_type("List")


def test_tags_follow_the_name_of_the_type_and_the_position():
    first, again, other = two_cases("T"), two_cases("T"), two_cases("U")
    assert first.constructors[0].tag == -1
    mod = relay.IRModule(None, {data.header: data for data in (first, other)})
    relay.IRModule()[again.header] = again
    tags = [[case.tag for case in data.constructors] for data in (first, again, other)]
    assert tags[0] == tags[1] and tags[0][1] == tags[0][0] + 1 > 1
    assert not {*tags[0]} & {*tags[2]}
    assert mod.get_constructor(tags[2][1]) is other.constructors[1]
    assert mod.get_type("T") == (first.header, *first.constructors)


def test_update_adds_functions_and_types():
    data = two_cases("T")
    mod = relay.IRModule({"f": IDENTITY})
    mod.update(relay.IRModule({"g": IDENTITY}, {data.header: data}))
    assert "f" in mod and "g" in mod and mod[data.header] is data


@pytest.mark.parametrize("duplicate", [relay.IRModule.clone, copy.copy, copy.deepcopy])
def test_a_clone_is_independent(duplicate):
    mod = relay.IRModule({"f": IDENTITY}, attrs={"a": 1}, global_infos={"notes": [1]})
    clone = duplicate(mod)
    clone["g"] = IDENTITY
    clone.update_global_info("more", [2])
    assert "g" not in mod and mod.global_infos == {"notes": [1]}
    assert clone.get_attr("a") == 1 and clone.global_infos == {"notes": [1], "more": [2]}


def test_attributes_are_changed_on_a_copy():
    mod = relay.IRModule()
    labelled = mod.with_attr("a", 1).with_attrs({"b": "x"}).without_attr("a")
    assert labelled.attrs.items() == [("b", "x")] and mod.get_attr("b") is None


def test_renaming_a_function_renames_its_uses():
    mod = relay.IRModule({"f": IDENTITY})
    mod["main"] = mod.get_global_var("f")
    renamed = mod.replace_global_vars({"f": "g"})
    assert "f" in mod and "f" not in renamed
    assert renamed.get_global_var("g") in post_order(renamed["main"])
