"""Losses and metrics."""

from corpus.formula import (
    HALF,
    SINGLE,
    Array,
    Xp,
    formula,
    integers,
    mask,
    uniform,
)


@formula(
    HALF,
    "tokens vocabulary",
    integers("tokens 1", "vocabulary"),
    sample={"tokens": 4096, "vocabulary": 128256},
)
def cross_entropy(xp: Xp, logits: Array, targets: Array) -> Array:
    wide = xp.astype(logits, xp.float32)
    return xp.logsumexp(wide, -1) - xp.take_along_axis(wide, targets, -1)[:, 0]


@formula(HALF, "tokens vocabulary", integers("tokens 1", "vocabulary"))
def smoothed_cross_entropy(xp: Xp, logits: Array, targets: Array) -> Array:
    logs = xp.log_softmax(xp.astype(logits, xp.float32), -1)
    chosen = xp.take_along_axis(logs, targets, -1)[:, 0]
    return -xp.mean(0.9 * chosen + 0.1 * xp.mean(logs, -1), 0)


@formula(HALF, "tokens vocabulary", "tokens vocabulary")
def distillation(xp: Xp, student: Array, teacher: Array) -> Array:
    p = xp.log_softmax(xp.astype(teacher, xp.float32) / 2, -1)
    q = xp.log_softmax(xp.astype(student, xp.float32) / 2, -1)
    return xp.mean(xp.sum(xp.exp(p) * (p - q), -1), 0)


@formula(SINGLE, "n classes", uniform("n classes"))
def binary_cross_entropy(xp: Xp, logits: Array, targets: Array) -> Array:
    return xp.mean(xp.relu(logits) - logits * targets + xp.log1p(xp.exp(-abs(logits))), (0, 1))


@formula(SINGLE, "n classes", mask("n classes"))
def focal_loss(xp: Xp, logits: Array, is_positive: Array) -> Array:
    p = xp.sigmoid(logits)
    right = xp.where(is_positive, p, 1 - p)
    return xp.sum(-((1 - right) ** 2) * xp.log(right), (0, 1))


@formula(SINGLE, "n 4", "n 4")
def huber_loss(xp: Xp, predicted: Array, target: Array) -> Array:
    error = abs(predicted - target)
    return xp.sum(xp.where(error < 1, 0.5 * error**2, error - 0.5), -1)


@formula(SINGLE, "batch few 4*side 4*side", uniform("batch few 4*side 4*side"))
def dice_loss(xp: Xp, logits: Array, target: Array) -> Array:
    p = xp.sigmoid(logits)
    return 1 - (2 * xp.sum(p * target, (2, 3)) + 1) / (
        xp.sum(p, (2, 3)) + xp.sum(target, (2, 3)) + 1
    )


@formula(HALF, "n width", "n width")
def cosine_similarity(xp: Xp, a: Array, b: Array) -> Array:
    return xp.sum(a * b, -1) / (xp.sqrt(xp.sum(a * a, -1)) * xp.sqrt(xp.sum(b * b, -1)))


@formula(SINGLE, "n channels", "n channels", "n channels")
def triplet_loss(xp: Xp, anchor: Array, near: Array, far: Array) -> Array:
    gap = xp.sqrt(xp.sum((anchor - near) ** 2, -1)) - xp.sqrt(xp.sum((anchor - far) ** 2, -1))
    return xp.mean(xp.relu(gap + 1), 0)


@formula(SINGLE, "batch 3 8*side 8*side")
def total_variation(xp: Xp, x: Array) -> Array:
    down, across = x[:, :, 1:] - x[:, :, :-1], x[..., 1:] - x[..., :-1]
    return xp.mean(abs(down), (0, 1, 2, 3)) + xp.mean(abs(across), (0, 1, 2, 3))


@formula(SINGLE, "batch samples", "batch samples", "batch samples", mask("batch samples"))
def clipped_policy_loss(xp: Xp, new: Array, old: Array, advantage: Array, is_used: Array) -> Array:
    ratio, weights = xp.exp(new - old), xp.astype(is_used, xp.float32)
    gains = xp.minimum(ratio * advantage, xp.clip(ratio, 0.8, 1.2) * advantage)
    return -xp.sum(gains * weights, (0, 1)) / xp.sum(weights, (0, 1))


@formula(SINGLE, "n classes")
def entropy(xp: Xp, logits: Array) -> Array:
    return -xp.sum(xp.softmax(logits) * xp.log_softmax(logits, -1), -1)


@formula(SINGLE, "batch classes 2*side 2*side", integers("batch 1 2*side 2*side", "classes"))
def pixel_cross_entropy(xp: Xp, logits: Array, targets: Array) -> Array:
    return -xp.mean(xp.take_along_axis(xp.log_softmax(logits, 1), targets, 1), (0, 1, 2, 3))
