"""Which of the free GPUs a job gets."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations


def pick(free: Sequence[str], count: int, distance: Callable[[str, str], int]) -> list[str]:
    """A close group. Of equally close ones, the one that breaks up the fewest other groups."""
    apart = cache(distance)

    def grown(seed: str) -> list[str]:
        group = [seed]
        while len(group) < count:
            others = (gpu for gpu in free if gpu not in group)
            group.append(min(others, key=lambda gpu: sum(apart(gpu, own) for own in group)))
        return group

    def cost(group: list[str]) -> tuple[int, int, int]:
        within = [apart(one, other) for one, other in combinations(group, 2)]
        beyond = sum(apart(gpu, own) for gpu in free if gpu not in group for own in group)
        return max(within, default=0), sum(within), -beyond

    best = min(map(grown, free), key=cost)
    return [gpu for gpu in free if gpu in best]
