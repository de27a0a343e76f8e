"""Steps of solvers for partial differential equations."""

from corpus.formula import (
    DOUBLE,
    REAL,
    SINGLE,
    Array,
    Xp,
    formula,
    integers,
    uniform,
)


def neighbour_sum(u: Array) -> Array:
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]


@formula(REAL, "x+2 y+2 z+2", sample={"x": 400, "y": 400, "z": 400})
def seven_points(xp: Xp, u: Array) -> Array:
    i = slice(1, -1)
    around = u[:-2, i, i] + u[2:, i, i] + u[i, :-2, i] + u[i, 2:, i] + u[i, i, :-2] + u[i, i, 2:]
    return u[i, i, i] + 0.1 * (around - 6 * u[i, i, i])


@formula(REAL, "x+8 y+8")
def four_heat_steps(xp: Xp, u: Array) -> Array:
    for _ in range(4):
        u = 0.2 * (u[1:-1, 1:-1] + neighbour_sum(u))
    return u


@formula(REAL, "x y")
def padded_diffusion(xp: Xp, u: Array) -> Array:
    return u + 0.1 * (neighbour_sum(xp.pad(u, 1, 2)) - 4 * u)


@formula(SINGLE, "x+8 y+8", "x y", uniform("x y"))
def acoustic_wave(xp: Xp, u: Array, before: Array, speed: Array) -> Array:
    x, y = before.shape
    weights = (-1 / 560, 8 / 315, -1 / 5, 8 / 5, -205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)
    laplacian = sum(w * (u[i : i + x, 4:-4] + u[4:-4, i : i + y]) for i, w in enumerate(weights))
    return 2 * u[4:-4, 4:-4] - before + speed**2 * laplacian


@formula(REAL, uniform("x y"), uniform("x y"))
def gray_scott(xp: Xp, u: Array, v: Array) -> Array:
    def laplacian(a: Array) -> Array:
        return sum(xp.roll(a, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * a

    reacted = u * v * v
    return u + 0.16 * laplacian(u) - reacted + 0.06 * (1 - u), v + 0.08 * laplacian(
        v
    ) + reacted - 0.12 * v


@formula(REAL, "x+2 y+2", "x y")
def jacobi_with_residual(xp: Xp, u: Array, source: Array) -> Array:
    relaxed = 0.25 * (neighbour_sum(u) - source)
    return relaxed, xp.sqrt(xp.sum((relaxed - u[1:-1, 1:-1]) ** 2, (0, 1)))


@formula(DOUBLE, "n+4")
def limited_advection(xp: Xp, u: Array) -> Array:
    jumps = u[1:] - u[:-1]
    left, right = jumps[:-1], jumps[1:]
    slopes = xp.where(left * right > 0, 2 * left * right / (left + right), 0)
    flux = u[1:-1] + 0.3 * slopes
    return u[2:-2] - 0.4 * (flux[1:-1] - flux[:-2])


@formula(SINGLE, "3 x+1 y+1 z+1", "3 x y z")
def maxwell_curl(xp: Xp, e: Array, h: Array) -> Array:
    i, j = slice(None, -1), slice(1, None)
    x, y, z = e[0], e[1], e[2]
    curl = [
        z[i, j, i] - z[i, i, i] - y[i, i, j] + y[i, i, i],
        x[i, i, j] - x[i, i, i] - z[j, i, i] + z[i, i, i],
        y[j, i, i] - y[i, i, i] - x[i, j, i] + x[i, i, i],
    ]
    return h - 0.5 * xp.stack(curl, 0)


@formula(SINGLE, integers("x y", 2, "uint8"))
def game_of_life(xp: Xp, cells: Array) -> Array:
    count = sum(xp.roll(cells, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
    return xp.astype((count == 3) | ((cells == 1) & (count == 2)), xp.uint8)


@formula(REAL, uniform("x y 9"), "9", "9", uniform("9"))
def lattice_collision(xp: Xp, f: Array, cx: Array, cy: Array, weights: Array) -> Array:
    density = xp.sum(f, -1, keepdims=True)
    ux, uy = (
        xp.sum(f * cx, -1, keepdims=True) / density,
        xp.sum(f * cy, -1, keepdims=True) / density,
    )
    along = cx * ux + cy * uy
    settled = density * weights * (1 + 3 * along + 4.5 * along**2 - 1.5 * (ux**2 + uy**2))
    return f + (settled - f) / 0.6


@formula(REAL, "2*x+1 2*y+1")
def restrict_grid(xp: Xp, fine: Array) -> Array:
    rows = fine[:-2:2] + 2 * fine[1:-1:2] + fine[2::2]
    return (rows[:, :-2:2] + 2 * rows[:, 1:-1:2] + rows[:, 2::2]) / 16


@formula(DOUBLE, uniform("3 n+1", 1, 2))
def euler_flux(xp: Xp, state: Array) -> Array:
    density, momentum, energy = state[0], state[1], state[2] + 3
    velocity = momentum / density
    pressure = 0.4 * (energy - 0.5 * momentum * velocity)
    speed = abs(velocity) + xp.sqrt(1.4 * pressure / density)
    flux = xp.stack([momentum, momentum * velocity + pressure, velocity * (energy + pressure)], 0)
    fastest = xp.maximum(speed[1:], speed[:-1])
    return 0.5 * (flux[:, 1:] + flux[:, :-1] - fastest * (state[:, 1:] - state[:, :-1]))
