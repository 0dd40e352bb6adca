"""Programs that use the whole language, each with a point at which to differentiate it."""

import numpy as np

from helpers.derivatives import listed, made, module, over, rose
from relaylite.passes import remove_unused_functions

U, W = np.array([0.3, -0.8, 1.1]), np.array([0.9, 0.4, -0.5])
N = np.int32(3)
TREE = rose(0.4, rose(-0.7, rose(0.2)), rose(1.3))

#: These have no run-time control flow. Each is a source and a point.
STRAIGHT = {
    "arithmetic": ("def @main(%x: V, %y: R) { sum(tanh(%x * %y + %x) / exp(%y)) }", U, 0.7),
    "identity": ("def @main(%x: V, %unused: R) { %x }", U, 0.2),
    "constant": ("def @main(%x: R) { 2f64 }", 0.5),
    "integers": (
        'def @main(%x: R, %n: int32) { %x * %x * cast(%n + 1, dtype="float64") }',
        0.7,
        N,
    ),
    "tuples": (
        """def @main(%p: (R, (V, int32)), %y: R) {
          let %q = (%p.1.0 * %p.0, %y);
          ((sin(%q.0), %q.1 * %p.0), %p.1, %y, %y)
        }""",
        (0.6, (U, N)),
        1.4,
    ),
    "tuple operands and results": (
        """def @main(%x: V, %y: V) {
          let %parts = split(concatenate((%x * %y, %x, sin(%y))), indices_or_sections=3);
          %parts.0 * exp(%parts.2)
        }""",
        U,
        W,
    ),
    "one function, active and not": (
        """def @scale(%a: R, %b: R) { sin(%a) * %b }
        def @main(%x: R) { @scale(%x, 2f64) * @scale(0.5f64, %x) + @scale(1f64, 3f64) }""",
        0.8,
    ),
    "closures": (
        """def @times(%a: R) { fn (%b: R) { tanh(%a * %b) } }
        def @main(%x: R, %y: R) {
          let %twice = fn (%f) { @compose(%f, %f) };
          %twice(%twice(@times(%x)))(%y) * @times(%y)(%x)
        }""",
        1.2,
        0.9,
    ),
    "globals, operators and constructors as values": (
        """def @wave(%a: R) { sin(%a) * %a }
        def @main(%x: R, %y: R) {
          let %xs = @foldr(Cons, Nil, Cons(%x, Cons(%y, Nil)));
          @foldl(multiply, 1f64, @map(@id, @map(@wave, %xs)))
        }""",
        1.2,
        0.9,
    ),
    "let-polymorphism": (
        """def @main(%x: R, %v: V) {
          let %total = ref(%x);
          let %tick = fn [A](%a: A) -> A { ref_write(%total, sin(ref_read(%total)) * %x); %a };
          let %n = %tick(1);
          %tick(%v) * %tick((%x, %n)).0 * ref_read(%total)
        }""",
        0.9,
        U,
    ),
    "a polymorphic global that computes": (
        """def @note[A](%a: A, %r: ref(R)) -> A { ref_write(%r, exp(ref_read(%r))); %a }
        def @main(%x: R) {
          let %r = ref(%x);
          let %f: fn (R, ref(R)) -> R = @note;
          %f(@note(%x, %r), %r) * ref_read(%r)
        }""",
        0.1,
    ),
    "references": (
        """def @main(%x: R, %y: R) {
          let %cell = ref((%x, 1f64));
          let %alias = ref(%cell);
          let %step = fn () {
            let %old = ref_read(ref_read(%alias));
            ref_write(%cell, (%old.1 * %y, sin(%old.0) + %old.1))
          };
          %step(); %step(); %step();
          ref_read(%cell).0 * ref_read(%cell).1
        }""",
        0.4,
        1.3,
    ),
    "a reference to a function": (
        """def @main(%x: R) {
          let %f = ref(fn (%a: R) { %a });
          let %before = ref_read(%f);
          ref_write(%f, fn (%a: R) { %before(%a) * sin(%x) });
          ref_read(%f)(%x)
        }""",
        0.4,
    ),
    "static recursion": (
        """def @power(%x: R, %i: int32) -> R {
          if (%i >= 4) { 1f64 } else { %x * @power(%x, %i + 1) }
        }
        def @main(%x: R) { @power(sin(%x), 0) }""",
        1.1,
    ),
    "a data type with functions": (
        """type Layer { Scale(R), Apply(fn (R) -> R), Both(Layer, Layer) }
        def @run(%layer: Layer, %a: R) -> R {
          match (%layer) {
            Scale(%k) => %k * %a,
            Apply(%f) => %f(%a),
            Both(%first, %second) => @run(%second, @run(%first, %a)),
          }
        }
        def @main(%x: R, %y: R) {
          @run(Both(Scale(%x), Both(Apply(fn (%a: R) { sin(%a + %y) }), Scale(3f64))), %y)
        }""",
        0.5,
        0.7,
    ),
    "a list as the result": ("def @main(%x: R) { Cons(%x, Cons(%x * %x, Cons(%x, Nil))) }", 0.5),
    "unknown sizes": (
        """def @norm(%v: Tensor[(?), float64]) { sqrt(sum(%v * %v)) }
        def @main(%x: Tensor[(?), float64], %y: V) {
          let %r: ref(Tensor[(?), float64]) = ref(%x);
          ref_write(%r, concatenate((ref_read(%r), %y)));
          @norm(ref_read(%r)) * @norm(%y) + sum(%x * %y)
        }""",
        U,
        W,
    ),
    "an element type left open": (
        """def @same(%xs) { match (%xs) { Nil => %xs, _ => %xs } }
        def @main(%x: R) { sin(@hd(@same(Cons(%x * %x, Nil)))) }""",
        0.7,
    ),
    "checkpoints": (
        """def @layer(%a: V, %w: V) { tanh(%a * %w) }
        def @main(%x: V, %w: V) {
          %0 = annotation.checkpoint(@layer(sin(%x), %w));
          %1 = annotation.checkpoint(exp(%0) * %x);
          let %same = annotation.checkpoint(@id(%1));
          annotation.checkpoint(%same * %0) + %same
        }""",
        U,
        W,
    ),
    "checkpoints of tuples, nested": (
        """def @main(%x: V, %w: V) {
          let %s = annotation.checkpoint((sin(annotation.checkpoint(%x * %w)), (cos(%w), 1), %x));
          let %f = fn (%a: V) { annotation.checkpoint(tanh(%a * %s.0)) };
          let %twice = annotation.checkpoint(let %a = %f(%f(%s.1.0)); (%a, %a));
          %twice.0 * %twice.1 * %s.2
        }""",
        U,
        W,
    ),
    "references in a data type": (
        """type Node[A] { Node(ref(A), List[Node[A]]) }
        def @visit[A](%t: Node[A], %f: fn (A) -> A) -> () {
          match (%t) {
            Node(%r, %kids) => {
              ref_write(%r, %f(ref_read(%r)));
              @foldl(fn (%done, %kid) { @visit(%kid, %f) }, (), %kids)
            },
          }
        }
        def @main(%x: R, %y: R) {
          let %root = ref(1f64);
          let %shared = ref(%x);
          let %leaf = Node(%shared, Nil);
          @visit(Node(%root, Cons(%leaf, Cons(%leaf, Nil))), fn (%a: R) { sin(%a * %y) });
          ref_read(%root) * ref_read(%shared)
        }""",
        0.8,
        1.3,
    ),
    "a polymorphic function applied to itself": (
        """def @main(%x: R) {
          let %two = fn [A](%f: fn (A) -> A) -> fn (A) -> A { fn (%a: A) { %f(%f(%a)) } };
          %two(%two)(fn (%a: R) { sin(%a) * %x })(%x)
        }""",
        0.8,
    ),
    "a function of static sizes as one of any": (
        """def @twice(%f: fn (Tensor[(?), float64]) -> Tensor[(?), float64], %v: V) { %f(%f(%v)) }
        def @main(%x: V) { @twice(fn (%a: V) { sin(%a) * %x }, %x) }""",
        U,
    ),
    "a checkpoint with an effect": (
        """def @main(%x: R) {
          let %r = ref(%x);
          let %grow = fn () { ref_write(%r, ref_read(%r) * %x); ref_read(%r) };
          let %y = annotation.checkpoint(sin(%grow()));
          %y * %grow()
        }""",
        0.8,
    ),
}

BRANCHING = {
    "branches": (
        """def @main(%x: R, %y: R) {
          let %a = sin(%x * %y);
          let %b = exp(%a);
          let %c = if (%x > %y) { %b } else { if (%a > 0f64) { %a * %y } else { 1f64 } };
          %c * %b + (if (%c > 9f64) { %x } else { %c * %c })
        }""",
        0.4,
        0.9,
    ),
    "a loop": (
        """def @main(%x: V, %n: int32) {
          let %loop = fn (%i: int32, %h: V) -> V {
            if (%i == 0) { %h } else { %loop(%i - 1, tanh(%h * %x) + %x) }
          };
          %loop(%n, ones_like(%x))
        }""",
        U,
        N,
    ),
    "a recursive entry": (
        """def @main(%x: R, %n: int32) -> R {
          if (%n == 0) { %x } else { sin(%x) * @main(%x * %x, %n - 1) }
        }""",
        0.9,
        N,
    ),
    "mutual recursion": (
        """def @even(%x: R, %n: int32) -> R { if (%n == 0) { %x } else { @odd(sin(%x), %n - 1) } }
        def @odd(%x: R, %n: int32) -> R { if (%n == 0) { %x * %x } else { %x * @even(%x, %n - 1) } }
        def @main(%x: R, %n: int32) { @even(%x, %n) }""",
        0.9,
        N,
    ),
    "nested patterns": (
        """def @main(%xs: List[(R, Option[V])], %k: R) -> R {
          match ((%xs, %k * %k)) {
            (Cons((%a, Some(%v)), Cons((%b, None), _)), %c) => sum(%v * %a) * sin(%b * %c),
            _ => %k,
          }
        }""",
        listed((0.5, made("Some", U)), (1.5, made("None")), (2.5, made("Some", W))),
        0.8,
    ),
    "a tree model": (
        """def @score(%t: Tree[R], %w: V) -> V {
          match (%t) {
            Rose(%x, %kids) => {
              let %below = @map(fn (%kid) { @score(%kid, %w) }, %kids);
              tanh(%w * @foldl(add, zeros_like(%w), %below) + %x * %w)
            },
          }
        }
        def @main(%t: Tree[R], %w: V) { sum(@score(%t, %w)) }""",
        TREE,
        W,
    ),
    "a tree as the result": (
        "def @main(%t: Tree[R], %k: R) { @tmap(fn (%x) { (sin(%x * %k), 1, 2f64) }, %t) }",
        TREE,
        0.6,
    ),
    "a sequence model": (
        """def @main(%xs: List[V], %w: V, %counts: List[int32]) {
          let %step = fn (%h: V, %x: V) { let %new = tanh(%h * %w + %x); (%new, sum(%new)) };
          let %out = @map_accuml(%step, %w, @rev(%xs));
          (@foldl(multiply, 1f64, %out.1), %out.0, @sum(%counts))
        }""",
        listed(U, W, U * W),
        W,
        listed(N, N),
    ),
    "data types with tensors": (
        """type Term { Num(R), Sum(Terms), Power(Term, int32), Hole }
        type Terms { More(Term, Terms), Done }
        def @all(%ts: Terms, %x: R) -> R {
          match (%ts) { More(%t, %rest) => @value(%t, %x) + @all(%rest, %x), Done => 0f64 }
        }
        def @value(%t: Term, %x: R) -> R {
          match (%t) {
            Num(%c) => %c,
            Sum(%ts) => @all(%ts, %x),
            Power(%base, %n) => power(@value(%base, %x), cast(%n, dtype="float64")),
            Hole => %x,
          }
        }
        def @main(%t: Term, %x: R) { Power(Num(@value(%t, @value(Num(%x), 0f64))), 1) }""",
        made(
            "Power",
            made("Sum", made("More", made("Num", 0.5), made("More", made("Hole"), made("Done")))),
            N,
        ),
        0.7,
    ),
    "polymorphic recursion": (
        """def @deep[A](%a: A, %get: fn (A) -> R, %n: int32) -> R {
          if (%n == 0) { sin(%get(%a)) }
          else { @deep((%a, %a), fn (%p: (A, A)) { %get(%p.0) * %get(%p.1) }, %n - 1) }
        }
        def @main(%x: R, %n: int32) { @deep(%x, @id, %n) }""",
        0.95,
        N,
    ),
    "a nested data type": (
        """type Nest[A] { Last(A), Deeper(R, Nest[(A, A)]) }
        def @reduce[A](%n: Nest[A], %get: fn (A) -> R) -> R {
          match (%n) {
            Last(%a) => %get(%a),
            Deeper(%k, %m) => %k * @reduce(%m, fn (%p: (A, A)) { sin(%get(%p.0)) * %get(%p.1) }),
          }
        }
        def @main(%n: Nest[R], %x: R) {
          let %y = @reduce(%n, fn (%a: R) { %a * %x });
          (Deeper(%y, Last((%y * %x, 2f64))), %n)
        }""",
        made("Deeper", 0.5, made("Deeper", 1.5, made("Last", ((0.1, 0.2), (0.3, 0.4))))),
        0.9,
    ),
    "mutually nested data types": (
        """type Even[A] { Stop(A), Even(Odd[List[A]]) }
        type Odd[A] { Odd(A, Option[Even[A]]) }
        def @main(%e: Even[(R, int32)]) {
          match? (%e) { Even(Odd(Cons((%a, _), _), Some(Stop(Cons((%b, _), _))))) => sin(%a * %b) }
        }""",
        made("Even", made("Odd", listed((0.5, N)), made("Some", made("Stop", listed((0.7, N)))))),
    ),
    "closures in a list in a reference": (
        """def @main(%x: R, %n: int32) {
          let %jobs: ref(List[fn (R) -> R]) = ref(Nil);
          let %fill = fn (%i: int32, %a: R) -> () {
            if (%i == 0) { () } else {
              ref_write(%jobs, Cons(fn (%b: R) { sin(%a * %b) + %x }, ref_read(%jobs)));
              %fill(%i - 1, %a * %x)
            }
          };
          %fill(%n, %x);
          @foldl(fn (%a, %f) { %f(%a) }, 0.3f64, ref_read(%jobs))
        }""",
        0.8,
        N,
    ),
    "recursion through a reference": (
        """def @main(%x: R, %n: int32) {
          let %self = ref(fn (%a: R, %i: int32) { %a });
          ref_write(%self, fn (%a: R, %i: int32) {
            if (%i == 0) { %a } else { %x * ref_read(%self)(tanh(%a), %i - 1) }
          });
          ref_read(%self)(%x, %n)
        }""",
        0.8,
        N,
    ),
    "a reference chosen at run time": (
        """def @main(%x: R, %y: R) {
          let %r = ref(%x);
          let %s = ref(%y);
          let %chosen = if (%x < %y) { %r } else { %s };
          let %old = ref_read(%chosen);
          ref_write(%chosen, %old * ref_read(%s));
          ref_write(%s, 2f64);
          ref_read(%r) * %old * ref_read(%s)
        }""",
        0.4,
        0.9,
    ),
    "an endless stream": (
        """type Stream { Next(R, fn () -> Stream) }
        def @powers(%a: R, %x: R) -> Stream { Next(%a, fn () { @powers(%a * %x, %x) }) }
        def @total(%s: Stream, %n: int32) -> R {
          match (%s) {
            Next(%a, %rest) => if (%n == 0) { %a } else { %a + @total(%rest(), %n - 1) },
          }
        }
        def @main(%x: R, %n: int32) { @total(@powers(1f64, %x), %n) }""",
        0.8,
        N,
    ),
    "continuations": (
        """def @all[B](%xs: List[R], %k: fn (R) -> B) -> B {
          match (%xs) { Nil => %k(1f64), Cons(%a, %r) => @all(%r, fn (%p: R) { %k(%p * %a) }) }
        }
        def @main(%xs: List[R]) {
          if (@all(%xs, fn (%p: R) { %p > 0f64 })) { @all(%xs, sin) } else { 0f64 }
        }""",
        listed(0.5, 1.5, 2.0),
    ),
    "unknown sizes that broadcast": (
        """def @main(
          %a: Tensor[(?, ?), float64], %b: Tensor[(?), float64], %c: Tensor[(?, 3), float64]
        ) {
          let %chosen = if (sum(%a) > 0f64) { %a * %b } else { %c };
          tanh(%chosen + %c) / exp(%b)
        }""",
        U[None],
        W[:1],
        np.stack([U, W]),
    ),
    "a ragged list": (
        """def @main(%xs: List[Tensor[(?), float64]], %v: V, %k: R) {
          @foldl(fn (%acc: R, %x) { %acc * %k + sum(%x * %x) }, 0f64, Cons(%v, %xs))
        }""",
        listed(U, U[:1], U[:0], W[:2]),
        W,
        0.7,
    ),
    "a checkpoint in a loop": (
        """def @main(%xs: List[V], %w: V) {
          let %step = fn (%h: V, %x: V) {
            annotation.checkpoint(if (sum(%x) > 0.7f64) { %h } else { tanh(%h * %w + %x) })
          };
          @foldl(%step, %w, %xs)
        }""",
        listed(U, W, U * W),
        W,
    ),
}

PROGRAMS = STRAIGHT | BRANCHING


def load(name):
    source, *point = PROGRAMS[name]
    return remove_unused_functions(module(source)), over(lambda a: a, tuple(point))
