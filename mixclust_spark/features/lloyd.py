"""Lloyd's algorithm, the loop of k-means, for any form of centres and any distance."""

from collections.abc import Callable


def run_lloyd[Centres, Labels](
    centers: Centres,
    assign: Callable[[Centres], Labels],
    average: Callable[[Labels, Centres], Centres],
    max_iterations: int,
) -> tuple[Centres, Labels]:
    """The last centres, and the labels that they are the averages of."""
    for _ in range(max_iterations):
        labels = assign(centers)
        centers = average(labels, centers)
    return centers, labels
