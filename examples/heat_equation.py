"""Heat spreads through a plate whose edges keep their temperature.

A step is one kernel over five shifted views of one grid. Two grids take turns, since a step that
wrote over its own input would have to copy that input first.
"""

import fusewise as fw


@fw.fuse
def new_interior(u: fw.Expr, rate: float) -> fw.Expr:
    """`rate` is diffusivity * dt / dx², and the scheme is stable up to 1/4."""
    centre = u[1:-1, 1:-1]
    neighbours = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    return centre + rate * (neighbours - 4 * centre)


def diffuse(start: fw.Expr, rate: float, steps: int) -> fw.Tensor:
    grid, spare = fw.eval(start, start)
    for _ in range(steps):
        new_interior(grid, rate, out=spare[1:-1, 1:-1])
        grid, spare = spare, grid
    return grid


def main(device: str) -> None:
    x = fw.linspace(-1, 1, 512, device=device)
    hot_disc = fw.where(fw.hypot(x[:, None], x) < 0.1, 100.0, 0.0)
    for steps in (0, 100, 1000):
        plate = diffuse(hot_disc, 0.25, steps)
        peak, average = fw.eval(fw.max(plate), fw.mean(plate))
        print(
            f"After {steps:4} steps the peak is {float(peak):5.1f}, the mean {float(average):.3f}"
        )


if __name__ == "__main__":
    main("cuda" if fw.cuda_device_count() else "cpu")
