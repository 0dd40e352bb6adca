"""Solvers, filters, physics and finance."""

import math
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy.special import erf

import relaylite
from helpers.newcomers import model


def rk4(f, y, t, h):
    k1 = f(t, y)
    k2 = f(t + h / 2, y + h / 2 * k1)
    k3 = f(t + h / 2, y + h / 2 * k2)
    return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + f(t + h, y + h * k3))


def predator_prey(rates, t, state):
    a, b, c, d = rates
    prey, hunters = state
    return np.array([a * prey - b * prey * hunters, c * prey * hunters - d * hunters])


@model(lambda r: (r.uniform(0.5, 1, 4), [r.uniform(1, 2, (n, 2)) for n in (5, 2, 9)]))
def lotka_volterra(rates, observed):
    times = np.linspace(0, 1, len(observed))
    path = [observed[0]]
    for t0, t1 in zip(times[:-1], times[1:], strict=True):
        path.append(rk4(partial(predator_prey, rates), path[-1], t0, t1 - t0))
    return np.mean((np.stack(path) - observed) ** 2)


class Linear(NamedTuple):
    A: np.ndarray
    C: np.ndarray
    log_q: float
    log_r: np.ndarray


def kalman_example(r):
    system = Linear(r.normal(size=(3, 3)) / 2, r.normal(size=(2, 3)), -1.0, r.normal(size=2))
    return system, [[r.normal(size=2), None, r.normal(size=2)], [r.normal(size=2)] * 5]


@model(kalman_example)
def kalman(system, measurements):
    n = system.A.shape[0]
    x, P = np.zeros(n), np.eye(n)
    Q, R = math.exp(system.log_q) * np.eye(n), np.diag(np.exp(system.log_r))
    nll = 0
    for z in measurements:
        x = system.A @ x
        P = system.A @ P @ system.A.T + Q
        if z is None:
            continue
        S = system.C @ P @ system.C.T + R
        K = P @ system.C.T @ np.linalg.inv(S)
        error = z - system.C @ x
        x += K @ error
        P = (np.eye(n) - K @ system.C) @ P
        nll += 0.5 * (error @ np.linalg.solve(S, error) + np.linalg.slogdet(2 * np.pi * S)[1])
    return nll


@model(
    lambda r: ({"l": 0.3, "s": -0.2}, [(r.normal(size=(n, 2)), r.normal(size=n)) for n in (4, 6)])
)
def gaussian_process(theta, data):
    X, y = data
    distances = ((X[:, None, :] - X[None, :, :]) ** 2).sum(-1)
    K = np.exp(-distances / np.exp(theta["l"])) + np.exp(theta["s"]) * np.eye(len(X))
    L = np.linalg.cholesky(K)
    alpha = np.linalg.solve(L.T, np.linalg.solve(L, y))
    return y.dot(alpha) / 2 + np.log(np.diag(L)).sum()


@dataclass
class Body:
    position: np.ndarray
    velocity: np.ndarray
    mass: float = 1.0


@model(lambda r: (r.normal(size=(4, 2)), [(r.normal(size=(4, 2)) * 2, n) for n in (3, 0, 5)]))
def orbits(velocities, data):
    positions, steps = data
    bodies = [Body(p.copy(), v.copy()) for p, v in zip(positions, velocities, strict=True)]
    for _ in range(steps):
        for i in range(len(bodies)):
            for j in range(i + 1, len(bodies)):
                a, b = bodies[i], bodies[j]
                gap = b.position - a.position
                pull = 0.01 * gap / (gap @ gap + 0.1) ** 1.5
                a.velocity += b.mass * pull
                b.velocity -= a.mass * pull
        for body in bodies:
            body.position += 0.1 * body.velocity
    return sum(np.linalg.norm(body.position) for body in bodies)


@model(lambda r: (r.uniform(0.05, 0.2), [r.normal(size=s) for s in ((4, 5), (6, 3))]))
def heat(diffusivity, start):
    u = start.copy()
    for _ in range(10):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += diffusivity * laplacian
        u[:, 0] = u[:, 1]
        u[-1] = 0
    return u.var() + np.abs(np.roll(u, 1, axis=1) - u).max()


@model(lambda r: (r.uniform(1, 2, 7), [r.normal(size=n) for n in (7, 3)]))
def tridiagonal(diagonal, rhs):
    n = len(rhs)
    c, d = [0] * n, [0] * n
    for i in range(n):
        pivot = diagonal[i] + 2 + (c[i - 1] if i > 0 else 0)
        c[i] = -1 / pivot
        d[i] = (rhs[i] + (d[i - 1] if i else 0)) / pivot
    x = np.empty(n)
    x[-1] = d[-1]
    for i in reversed(range(n - 1)):
        x[i] = d[i] - c[i] * x[i + 1]
    return float(x @ x)


def normal_cdf(x):
    return 0.5 * (1 + erf(x / np.sqrt(2)))


@dataclass(frozen=True)
class Option:
    strike: float
    years: float
    kind: str = "call"
    american: bool = False

    def payoff(self, price):
        return np.maximum(price - self.strike if self.kind == "call" else self.strike - price, 0)


def lattice_price(option, spot, vol, rate, steps=12):
    dt = option.years / steps
    up = math.exp(vol * math.sqrt(dt))
    p = (math.exp(rate * dt) - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(-steps, steps + 1, 2)
    values = option.payoff(prices)
    while len(values) > 1:
        prices = prices[1:] / up
        values = math.exp(-rate * dt) * (p * values[1:] + (1 - p) * values[:-1])
        if option.american:
            values = np.where(option.payoff(prices) > values, option.payoff(prices), values)
    return values[0]


BOOKS = [[Option(0.93, 1.0)], [Option(1.13, 0.5, "put", True), Option(1.01, 2.0, "put")]]


@model(lambda r: ((0.2, 0.03), BOOKS))
def options(market, book):
    vol, rate = market
    value = sum(
        lattice_price(replace(option, years=option.years - 0.1), 1.0, *market) for option in book
    )
    return value - normal_cdf((rate + vol**2 / 2) / vol)


@model(lambda r: (r.uniform(0.1, 0.4, 3), [r.normal(size=n).tolist() for n in (9, 2)]))
def garch(params, returns):
    omega, alpha, beta = params
    variance, total = np.var(returns), 0.0
    for t, value in enumerate(returns):
        if t > 0:
            variance = omega + alpha * returns[t - 1] ** 2 + beta * variance
        total += math.log(2 * math.pi * variance) + value**2 / variance
    return total / 2


def newton(f, x, tolerance=1e-12):
    for _ in range(50):
        step = f(x) / relaylite.grad(f)(x)
        x -= step
        if abs(step) < tolerance:
            break
    else:
        raise RuntimeError(f"no convergence from {x}")
    return x


@model(lambda r: (0.4, [1.0, 2.5]))
def kepler(eccentricity, anomaly):
    return math.cos(newton(lambda e: e - eccentricity * np.sin(e) - anomaly, anomaly))


def simpson(f, a, b, whole=None, depth=6):
    middle = (a + b) / 2
    estimate = (b - a) / 6 * (f(a) + 4 * f(middle) + f(b))
    if depth == 0 or (whole is not None and abs(2 * estimate - whole) < 0.05):
        return estimate
    return simpson(f, a, middle, estimate, depth - 1) + simpson(f, middle, b, estimate, depth - 1)


@model(lambda r: ([0.5, -1.0, 0.7], [1.0, 3.0]))
def quadrature(coefficients, end):
    def integrand(x):
        return math.sin(reduce(lambda total, c: total * x + c, coefficients, 0))

    return simpson(integrand, 0, end)


@dataclass
class Adam:
    rate: float
    m: dict = field(default_factory=dict)
    v: dict = field(default_factory=dict)
    t: int = 0

    def step(self, params, slopes):
        self.t += 1
        for name, slope in slopes.items():
            self.m[name] = 0.9 * self.m.get(name, 0) + 0.1 * slope
            self.v[name] = 0.99 * self.v.get(name, 0) + 0.01 * slope**2
            scale = np.sqrt(self.v[name] / (1 - 0.99**self.t)) + 1e-3
            params[name] = params[name] - self.rate * self.m[name] / (1 - 0.9**self.t) / scale


@model(lambda r: (-2.0, [(r.normal(size=(n, 2)), r.normal(size=n), n) for n in (4, 2)]))
def tuned_adam(log_rate, task):
    x, y, steps = task
    params, optimizer = {"w": np.ones(2), "b": 0.0}, Adam(np.exp(log_rate))

    def error(p):
        return np.square(x @ p["w"] + p["b"] - y).mean()

    for _ in range(steps):
        optimizer.step(params, relaylite.grad(error)(params))
    return error(params)


@model(lambda r: (r.normal(size=(4, 4)), list(r.normal(size=(2, 4)))))
def conjugate_gradients(root, b):
    A = root @ root.T + np.identity(4)
    x = np.zeros_like(b)
    r = b - A.dot(x)
    p = r.copy()
    while (size := r @ r) > 1e-3:
        alpha = size / (p @ A @ p)
        x += alpha * p
        r -= alpha * A @ p
        p = r + (r @ r) / size * p
    return x.sum()


@dataclass
class Vec:
    x: float
    y: float
    z: float

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other):
        return self + -1 * other

    def __rmul__(self, k):
        return Vec(k * self.x, k * self.y, k * self.z)

    def __matmul__(self, other):
        return self.x * other.x + self.y * other.y + self.z * other.z

    @property
    def unit(self):
        return (1 / math.sqrt(self @ self)) * self


@dataclass
class Sphere:
    centre: Vec
    radius: float
    shine: float

    def hit(self, origin, direction):
        offset = origin - self.centre
        b = offset @ direction
        gap = b * b - offset @ offset + self.radius**2
        if gap < 0:
            return None
        t = -b - gap**0.5
        return t if t > 1e-6 else None


def trace(scene, origin, direction, bounces):
    nearest, distance = None, float("inf")
    for sphere in scene:
        t = sphere.hit(origin, direction)
        if t is not None and t < distance:
            nearest, distance = sphere, t
    if nearest is None:
        return 0.5 + 0.5 * direction.y
    point = origin + distance * direction
    normal = (point - nearest.centre).unit
    light = max(0, normal @ Vec(0, 1, -1).unit)
    if bounces > 0:
        mirrored = direction - 2 * (direction @ normal) * normal
        light += nearest.shine * trace(scene, point, mirrored, bounces - 1)
    return light


SCENE = [Sphere(Vec(0.1, 0.0, 3.0), 1.0, 0.5), Sphere(Vec(1.5, 0.6, 2.0), 0.7, 0.3)]


@model(lambda r: (SCENE, [3, 5]))
def ray_tracer(scene, side):
    image = np.zeros((side, side))
    for i in range(side):
        for j in range(side):
            direction = Vec(1.5 * i / side - 0.5, j / side - 0.4, 1).unit
            image[i][j] = trace(scene, Vec(0, 0, 0), direction, bounces=2)
    return image.mean()


@model(lambda r: (r.normal(size=3), [[0.5, 0.3, 0.2], [1.0]]))
def robot_arm(angles, lengths):
    pose = np.eye(3)
    for angle, length in zip(angles, lengths):  # noqa: B905
        c, s = np.cos(angle), np.sin(angle)
        pose = pose @ np.array([[c, -s, length * c], [s, c, length * s], [0, 0, 1]])
    x, y, _ = pose[:, 2]
    return math.hypot(x - 0.3, y) + np.arctan2(y, x) + np.cross(pose[0], pose[1]).sum()


@model(lambda r: (r.normal(size=(5, 2)), [r.dirichlet(np.ones(5), (5, 2)) for _ in "ab"]))
def value_iteration(reward, moves):
    values = np.zeros(len(reward))
    while True:
        q = reward + 0.5 * np.einsum("sat,t->sa", moves, values)
        values, old = q.max(axis=1), values
        if np.allclose(values, old, atol=1e-9, rtol=0):
            return values[np.argmin(values)]


@model(lambda r: (r.normal(size=(3, 4)), [(r.dirichlet(np.ones(3)), r.dirichlet(np.ones(4)))]))
def sinkhorn(cost, masses):
    plan = np.exp(-cost)
    for _ in range(20):
        for row, mass in zip(plan, masses[0], strict=True):
            row *= mass / row.sum()
        plan /= plan.sum(0, keepdims=True) / masses[1]
    return np.trace(plan.T @ cost)
