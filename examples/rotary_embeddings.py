"""Rotary position embeddings, with Llama's pairing: element i turns with element i + width / 2.

Each token's row of the tables is read in the kernel that rotates it, so sequences of one batch can
be at different positions, and the positions stay on the device.
"""

import fusewise as fw


def tables(length: int, width: int, device: str, base: float = 10_000) -> tuple[fw.Tensor, ...]:
    """Cosines and sines, each (length, width / 2). The angles grow large, so they take float64."""
    positions = fw.arange(length, dtype=fw.float64, device=device)
    frequencies = base ** (-fw.arange(0, width, 2, dtype=fw.float64) / width)
    angles = positions[:, None] * frequencies
    return fw.eval(fw.cos(angles).astype(fw.float32), fw.sin(angles).astype(fw.float32))


@fw.fuse
def rotate(x: fw.Expr, positions: fw.Expr, cosines: fw.Expr, sines: fw.Expr) -> fw.Expr:
    """`x` is (batch, tokens, heads, width), and `positions` is (batch, tokens)."""
    cos, sin = (fw.take(table, positions, axis=0)[:, :, None] for table in (cosines, sines))
    half = x.shape[-1] // 2
    a, b = x[..., :half], x[..., half:]
    return fw.concat([a * cos - b * sin, b * cos + a * sin], axis=-1).astype(x.dtype)


def main(device: str) -> None:
    cosines, sines = tables(4096, 128, device)
    query, key = (fw.random.normal((1, 1, 1, 128), seed=seed, device=device) for seed in (1, 2))
    pair = fw.eval(fw.concat([query, key], axis=1))
    for places in ([7, 0], [107, 100], [4007, 4000], [8, 0]):
        turned = rotate(pair, fw.asarray([places], device=device), cosines, sines)
        score = float(fw.sum(turned[0, 0] * turned[0, 1]))
        print(f"A query at {places[0]:4} and a key at {places[1]:4} score {score:.3f}")


if __name__ == "__main__":
    main("cuda" if fw.cuda_device_count() else "cpu")
