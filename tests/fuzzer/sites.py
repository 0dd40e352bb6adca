"""`Site`, a place in a program that is being generated, and the table of rules that fill one.

Note [One draw for a program]
A program takes hundreds of choices. Drawn one by one from Hypothesis they cost twenty times as
much as a single draw, and most examples are then near copies of earlier ones. So a program is a
function of one `tape` of bytes. The tape starts with a seed, from which each site derives its own
random numbers by its position in the tree. Each later byte governs a few sites, and a zero there
cuts them down to leaves. Hypothesis shrinks bytes towards zero, which prunes a failing program
without disturbing the rest of it.
"""

from dataclasses import dataclass
from random import Random

from relaylite.ir.expr import Expr, Var
from relaylite.ir.types import Type

SEED_BYTES = 8
TAPE_BYTES = SEED_BYTES + 256

#: (weight, which types it can make, the rule). A rule gives an expression, or None to decline.
_RULES = []
#: The same for a site with no room to grow. The last one that applies must not decline.
_LEAVES = []


def rule(weight, applies=lambda t: True):
    """Declare `function(site, t)` as a way to make an expression of type `t`."""
    return lambda function: _RULES.append((weight, applies, function)) or function


def leaf(applies=lambda t: True):
    """Declare a way to end an expression. These are tried in the order of declaration."""
    return lambda function: _LEAVES.append((applies, function)) or function


@dataclass(eq=False)
class Binding:
    """Something in scope: a variable, a global, or a node that its users will share.

    `type` has the sizes that the value really has, whatever its annotation says.
    """

    expr: Expr
    type: Type
    key: int
    uses: int = 0

    def use(self):
        self.uses += 1
        return self.expr


class Site(Random):
    """A source of random numbers, with what is in `scope` and roughly how many nodes fit."""

    def __init__(self, world, key, scope, room):
        super().__init__(key)
        self.world = world
        self.key = key
        self.scope = scope
        self.room = room
        self.is_cut = not world.tape[SEED_BYTES + key % (TAPE_BYTES - SEED_BYTES)]

    def chance(self, probability):
        return self.random() < probability

    def child(self, share=0.5, adding=(), scope=None):
        scope = (*(self.scope if scope is None else scope), *adding)
        return Site(self.world, self.getrandbits(60), scope, (self.room - 1) * share)

    def expr(self, t, share=0.5, adding=(), scope=None):
        """An expression of type `t`, made by a new site that gets a share of this one's room."""
        site = self.child(share, adding, scope)
        if site.room >= 1 and not site.is_cut:
            fitting = [entry for entry in _RULES if entry[1](t)]
            weights = [weight * site.world.emphasis(function) for weight, _, function in fitting]
            for *_, function in site.choices(fitting, weights, k=4):
                if (made := function(site, t)) is not None:
                    return made
        site.room = 0
        attempts = (function(site, t) for applies, function in _LEAVES if applies(t))
        return next(made for made in attempts if made is not None)

    def exprs(self, types, share=1.0):
        return [self.expr(t, share / len(types)) for t in types]

    def bind(self, expr, t):
        return Binding(expr, t, self.getrandbits(60))

    def variable(self, t, *, annotated=True):
        """A new variable. Names repeat, as they do in real programs."""
        annotation = self.world.blurred(self, t) if annotated else None
        return self.bind(Var(self.choice("abcxyz"), annotation), t)

    def pick(self, wanted):
        """A binding whose type is `wanted`, if any: by preference one that is still unused.

        The choice does not depend on the other candidates, so it survives their being cut.
        """
        salt = self.getrandbits(60)
        fitting = [binding for binding in self.scope if wanted(binding.type)]
        return max(
            fitting, key=lambda b: hash((salt, b.key)) % 100 - 40 * bool(b.uses), default=None
        )
