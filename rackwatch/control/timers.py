"""Keys that are due at times."""

import heapq


def back_off_ms(tries: int) -> int:
    """The wait after so many earlier tries: two seconds, and twice as long each time, to 256."""
    return 2000 << min(tries, 7)


class Timers:
    """A queue of keys, each due at a time. It is not recorded: a restart sets it again."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, str]] = []
        self._entries: set[tuple[int, str]] = set()

    @property
    def next_ms(self) -> int | None:
        return self._heap[0][0] if self._heap else None

    def add(self, at_ms: int | None, key: str) -> None:
        """Nothing is ever cancelled, so whoever is woken checks that there is still work."""
        if at_ms is not None and (at_ms, key) not in self._entries:
            self._entries.add((at_ms, key))
            heapq.heappush(self._heap, (at_ms, key))

    def take(self, now_ms: int) -> list[str]:
        due = []
        while self._heap and self._heap[0][0] <= now_ms:
            due.append(heapq.heappop(self._heap))
        self._entries.difference_update(due)
        return [key for _, key in due]
