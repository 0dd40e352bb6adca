"""Scalar float64 programs of several kinds, each with its gradient derived by hand for Numba."""

import numba
import numpy as np

import relaylite

HEADER = """#[version = "0.0.5"]
def @repeat[S](%from: int32, %to: int32, %state: S, %step: fn (int32, S) -> S) -> S {
  if (%from >= %to) { %state } else { @repeat(%from + 1, %to, %step(%from, %state), %step) }
}
"""
VECTOR = "Tensor[(?), float64]"
POINT = "(float64, float64, float64)"
RNG = np.random.default_rng(5)


def _beside(text, wrt, arguments, by_hand, peer_arguments=None):
    function = relaylite.value_and_grad(HEADER + text, wrt=wrt)
    return lambda: function(*arguments), lambda: by_hand(*(peer_arguments or arguments))


def least_squares():
    """The squared error of a polynomial of 32 terms at 20,000 points."""

    @numba.njit
    def by_hand(c, ts, ys):
        total, dc = 0.0, np.zeros_like(c)
        for i in range(len(ts)):
            error, power = ys[i], 1.0
            for j in range(len(c)):
                error -= c[j] * power
                power *= ts[i]
            total += error * error
            power = 1.0
            for j in range(len(c)):
                dc[j] -= 2 * error * power
                power *= ts[i]
        return total, dc

    ts = RNG.uniform(-1, 1, 20_000)
    text = f"""def @main(%c: {VECTOR}, %ts: {VECTOR}, %ys: {VECTOR}) {{
      @repeat(0, ndarray_size(%ts, dtype="int32"), 0f64, fn (%i, %total) {{
        let %t = take(%ts, %i);
        let %terms = ndarray_size(%c, dtype="int32");
        let %end = @repeat(0, %terms, (take(%ys, %i), 1f64), fn (%j, %s: (float64, float64)) {{
          (%s.0 - take(%c, %j) * %s.1, %s.1 * %t)
        }});
        %total + %end.0 * %end.0
      }})
    }}"""
    return _beside(text, 0, (RNG.normal(size=32), ts, np.sign(ts)), by_hand)


DETERMINANT = """
def @without(%row: List[float64], %k: int32) -> List[float64] {
  match (%row) {
    Nil => Nil,
    Cons(%x, %rest) => if (%k == 0) { %rest } else { Cons(%x, @without(%rest, %k - 1)) }
  }
}
def @expand(%row: List[float64], %k: int32, %below: List[List[float64]]) -> float64 {
  match (%row) {
    Nil => 0f64,
    Cons(%x, %rest) => {
      let %minor = @map(fn (%other) { @without(%other, %k) }, %below);
      %x * @main(%minor) - @expand(%rest, %k + 1, %below)
    }
  }
}
def @main(%rows: List[List[float64]]) -> float64 {
  match (%rows) { Nil => 1f64, Cons(%top, %below) => @expand(%top, 0, %below) }
}"""


def determinant(size=8):
    """A determinant by minors, over lists of lists. The peer marks columns in a bit set."""

    @numba.njit("float64(float64[:, :], int64, int64, float64, float64[:, :])")
    def minor(a, row, used, weight, da):
        if row == len(a):
            return 1.0
        total, sign = 0.0, 1.0
        for k in range(len(a)):
            if not used >> k & 1:
                rest = minor(a, row + 1, used | 1 << k, weight * sign * a[row, k], da)
                da[row, k] += weight * sign * rest
                total, sign = total + sign * a[row, k] * rest, -sign
        return total

    def by_hand(a):
        da = np.zeros_like(a)
        return minor(a, 0, 0, 1.0, da), da

    a = RNG.normal(size=(size, size))
    return _beside(DETERMINANT, 0, (relaylite.freeze(a.tolist()),), by_hand, (a,))


def projection():
    """The error of 20,000 points as one camera sees them. Points are tuples in a list."""

    @numba.njit
    def by_hand(camera, points):
        angle, shift, focus, bend = camera[0], camera[1:4], camera[4], camera[5]
        total, d = 0.0, np.zeros(6)
        for px, py, pz, u, v in points:
            c, s = np.cos(angle), np.sin(angle)
            x, y, z = c * px - s * py + shift[0], s * px + c * py + shift[1], pz + shift[2]
            a, b = x / z, y / z
            square = a * a + b * b
            scale = focus * (1 + bend * square)
            eu, ev = scale * a - u, scale * b - v
            total += eu * eu + ev * ev
            dscale = 2 * (eu * a + ev * b)
            da, db = (
                2 * (eu * scale + dscale * focus * bend * a),
                2 * (ev * scale + dscale * focus * bend * b),
            )
            d[0] += (db * (x - shift[0]) - da * (y - shift[1])) / z
            d[1] += da / z
            d[2] += db / z
            d[3] -= (da * a + db * b) / z
            d[4] += dscale * (1 + bend * square)
            d[5] += dscale * focus * square
        return total, d

    text = f"""
    def @plus(%p: {POINT}, %q: {POINT}) {{ (%p.0 + %q.0, %p.1 + %q.1, %p.2 + %q.2) }}
    def @turned(%p: {POINT}, %by: float64) {{
      (cos(%by) * %p.0 - sin(%by) * %p.1, sin(%by) * %p.0 + cos(%by) * %p.1, %p.2)
    }}
    def @main(%camera: (float64, {POINT}, float64, float64),
              %seen: List[({POINT}, (float64, float64))]) {{
      @foldl(fn (%total: float64, %one: ({POINT}, (float64, float64))) {{
        let %p = @plus(@turned(%one.0, %camera.0), %camera.1);
        let %a = %p.0 / %p.2;
        let %b = %p.1 / %p.2;
        let %scale = %camera.2 * (1f64 + %camera.3 * (%a * %a + %b * %b));
        let %eu = %scale * %a - %one.1.0;
        let %ev = %scale * %b - %one.1.1;
        %total + %eu * %eu + %ev * %ev
      }}, 0f64, %seen)
    }}"""
    points, camera = RNG.uniform(-1, 1, (20_000, 5)), [0.3, 0.1, -0.2, 5.0, 2.0, 0.05]
    seen = relaylite.freeze([(tuple(row[:3]), tuple(row[3:])) for row in points.tolist()])
    arguments = (camera[0], tuple(camera[1:4]), *camera[4:]), seen
    return _beside(text, 0, arguments, by_hand, (np.array(camera), points))


def nested_descent():
    """The slope, in a coupling, of where 100,000 steps of gradient descent end."""

    @numba.njit
    def by_hand(k, steps):
        x, y, seen = 1.0, 2.0, np.empty((steps, 2))
        for n in range(steps):
            seen[n, 0], seen[n, 1] = x, y
            x, y = x - 1e-4 * (4 * x**3 + k * y), y - 1e-4 * (2 * (y - 1) + k * x)
        value, dx, dy, dk = x * y, y, x, 0.0
        for n in range(steps - 1, -1, -1):
            x, y = seen[n]
            dk -= 1e-4 * (dx * y + dy * x)
            dx, dy = dx - 1e-4 * (12 * x * x * dx + k * dy), dy - 1e-4 * (k * dx + 2 * dy)
        return value, dk

    text = """def @main(%k: float64, %steps: int32) {
      let %energy = fn (%x: float64, %y: float64) {
        %x * %x * %x * %x + (%y - 1f64) * (%y - 1f64) + %k * %x * %y
      };
      let %end = @repeat(0, %steps, (1f64, 2f64), fn (%n, %p: (float64, float64)) {
        let %slope = grad(%energy)(%p.0, %p.1).1;
        (%p.0 - 0.0001f64 * %slope.0, %p.1 - 0.0001f64 * %slope.1)
      });
      %end.0 * %end.1
    }"""
    return _beside(text, 0, (0.5, 100_000), by_hand)


def springs():
    """The energy of springs between 300 points in space, read from the rows of a matrix."""

    @numba.njit
    def by_hand(p):
        total, dp = 0.0, np.zeros_like(p)
        for i in range(len(p)):
            for j in range(i):
                x, y, z = p[i, 0] - p[j, 0], p[i, 1] - p[j, 1], p[i, 2] - p[j, 2]
                length = np.sqrt(x * x + y * y + z * z)
                total += (length - 1) ** 2
                for axis, part in enumerate((x, y, z)):
                    dp[i, axis] += 2 * (length - 1) / length * part
                    dp[j, axis] -= 2 * (length - 1) / length * part
        return total, dp

    text = """def @main(%p: Tensor[(?, 3), float64]) {
      @repeat(0, take(shape_of(%p, dtype="int32"), 0), 0f64, fn (%i, %outer) {
        @repeat(0, %i, %outer, fn (%j, %total) {
          let %gap = take(%p, %i, axis=0) - take(%p, %j, axis=0);
          let %stretch = sqrt(sum(%gap * %gap)) - 1f64;
          %total + %stretch * %stretch
        })
      })
    }"""
    return _beside(text, 0, (RNG.normal(size=(300, 3)),), by_hand)


PROGRAMS = (least_squares, determinant, projection, nested_descent, springs)
