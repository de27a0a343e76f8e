"""Forces and geometry of particles."""

from corpus.formula import (
    REAL,
    SINGLE,
    Array,
    Xp,
    formula,
    integers,
    uniform,
)


@formula(REAL, "n 3", uniform("n"), work="n n 3", sample={"n": 8192})
def gravity(xp: Xp, positions: Array, masses: Array) -> Array:
    offsets = positions[None, :, :] - positions[:, None, :]
    squares = xp.sum(offsets * offsets, -1) + 0.01
    return xp.sum(offsets * (masses * squares**-1.5)[..., None], 1)


@formula(REAL, uniform("n 3", 0, 20), work="n n 3")
def lennard_jones_energy(xp: Xp, positions: Array) -> Array:
    offsets = positions[:, None] - positions
    offsets = offsets - 20 * xp.round(offsets / 20)
    squares = xp.sum(offsets**2, -1) + 0.8
    sixth = (1 / squares) ** 3
    return xp.sum(xp.where(squares < 6.25, 4 * sixth * (sixth - 1), 0), 1)


@formula(SINGLE, "n 3", "m 3", uniform("m"), work="n m 3")
def coulomb_potential(xp: Xp, points: Array, atoms: Array, charges: Array) -> Array:
    return xp.sum(charges / xp.sqrt(xp.sum((points[:, None] - atoms) ** 2, -1) + 1e-3), 1)


@formula(SINGLE, uniform("n"), uniform("n"), work="n n")
def smoothed_density(xp: Xp, x: Array, y: Array) -> Array:
    squares = (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2
    return xp.sum(xp.relu(0.04 - squares) ** 3, 1)


@formula(SINGLE, integers("n centres", "n", "int32"), "n 3")
def neighbour_springs(xp: Xp, neighbours: Array, positions: Array) -> Array:
    offsets = xp.take(positions, neighbours) - positions[:, None]
    lengths = xp.sqrt(xp.sum(offsets**2, -1, keepdims=True) + 1e-6)
    return xp.sum(offsets * (1 - 1 / lengths), 1)


@formula(REAL, "n 3", "n 3")
def limit_speed(xp: Xp, positions: Array, velocities: Array) -> Array:
    speeds = xp.sqrt(xp.sum(velocities**2, -1, keepdims=True))
    limited = xp.where(speeds > 1, velocities / speeds, velocities)
    return positions + 0.01 * limited, limited


def cross(xp: Xp, a: Array, b: Array) -> Array:
    return xp.stack(
        [a[:, j] * b[:, k] - a[:, k] * b[:, j] for j, k in ((1, 2), (2, 0), (0, 1))], -1
    )


@formula(SINGLE, "n 3", "n 4")
def rotate_by_quaternions(xp: Xp, vectors: Array, quaternions: Array) -> Array:
    twice = 2 * cross(xp, quaternions[:, 1:], vectors)
    return vectors + quaternions[:, :1] * twice + cross(xp, quaternions[:, 1:], twice)


@formula(SINGLE, "n 3", "n 3 3", "n 3")
def transform_points(xp: Xp, points: Array, matrices: Array, shifts: Array) -> Array:
    return xp.sum(matrices * points[:, None], -1) + shifts


@formula(REAL, uniform("n 2", -1, 1), uniform("m 2", -1, 1), work="n m 4")
def haversine_distances(xp: Xp, a: Array, b: Array) -> Array:
    half = xp.sin((a[:, None, 0] - b[:, 0]) / 2) ** 2
    half = (
        half + xp.cos(a[:, None, 0]) * xp.cos(b[:, 0]) * xp.sin((a[:, None, 1] - b[:, 1]) / 2) ** 2
    )
    return 12742 * xp.asin(xp.sqrt(half))


@formula(REAL, uniform("n", 0, 4095), "n", "4097")
def push_in_field(xp: Xp, positions: Array, velocities: Array, field: Array) -> Array:
    cells = xp.astype(xp.floor(positions), xp.int64)
    share = positions - xp.floor(positions)
    velocities = velocities + 0.1 * (
        xp.take(field, cells) * (1 - share) + xp.take(field, cells + 1) * share
    )
    return (positions + 0.1 * velocities) % 4096, velocities
