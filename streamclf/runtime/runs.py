"""How items are joined into runs, a task each, without changing the order of any merge."""

from collections.abc import Iterable
from typing import Any

# Enough tasks to even out the workers' loads, to show progress and to make a cluster grow,
# and few enough that a pass costs the scheduler seconds.
_TASKS_A_SLOT, _TASKS = 32, (128, 1024)
_FEW_TASKS_A_SLOT = 4


def run_length(items: int, slots: int) -> int:
    """A power of two, so that each run is a whole branch of the tree of `merged`."""

    def count(length: int) -> int:
        return -(-items // length)

    def duration(length: int) -> int:
        return -(-count(length) // slots) * length

    length, wanted = 1, min(max(_TASKS_A_SLOT * slots, _TASKS[0]), _TASKS[1])
    while count(length) > wanted:
        if count(length) <= _FEW_TASKS_A_SLOT * slots and duration(2 * length) > duration(length):
            break  # longer runs would leave cores idle
        length *= 2
    return length


def merged(summaries: Iterable[Any]) -> Any:
    """Merge neighbours pairwise, then the pairs, and so on, holding few summaries at a time."""
    waiting: list[Any] = []
    for count, summary in enumerate(summaries, 1):
        while not count % 2:
            summary, count = waiting.pop().merge(summary), count // 2
        waiting.append(summary)
    summary = waiting.pop()
    while waiting:
        summary = waiting.pop().merge(summary)
    return summary
