"""Prepares images for a neural network in one pass over memory.

Bytes with their channels last are cropped, flipped, normalised and stored as float16 with their
channels first. Views cost nothing, and no float32 image is ever stored.
"""

import numpy as np

import fusewise as fw

# The statistics of ImageNet, for red, green and blue.
MEAN = (0.485, 0.456, 0.406)
DEVIATION = (0.229, 0.224, 0.225)


@fw.fuse
def normalize(pixels: fw.Expr, mean: fw.Expr, deviation: fw.Expr, size: int) -> fw.Expr:
    """(batch, height, width, 3) becomes (batch, 3, size, size): the centre, mirrored."""
    top, left = ((extent - size) // 2 for extent in pixels.shape[1:3])
    window = fw.flip(pixels[:, top : top + size, left : left + size], 2)
    scaled = (window.astype(fw.float32) / 255 - mean) / deviation
    return fw.permute_dims(scaled.astype(fw.float16), (0, 3, 1, 2))


def main(device: str) -> None:
    noise = np.random.default_rng(0).integers(0, 256, (32, 256, 256, 3), np.uint8)
    pixels = fw.asarray(noise, device=device)
    mean, deviation = (fw.asarray(x, dtype=fw.float32, device=device) for x in (MEAN, DEVIATION))
    batch = normalize(pixels, mean, deviation, 224)
    print(f"{pixels.dtype} {pixels.shape} became {batch.dtype} {batch.shape} on {batch.device}")
    print("The channels' means:", fw.eval(fw.mean(batch, axis=(0, 2, 3))))


if __name__ == "__main__":
    main("cuda" if fw.cuda_device_count() else "cpu")
