"""A value that crosses a cluster as bytes."""

import threading
from typing import Any

import cloudpickle

_opening = threading.Lock()  # unpickling imports, and NumPy's imports fail side by side


class Sealed:
    """The scheduler passes it on unread, and a worker checks its versions before it reads it.

    Within one process nothing is pickled.
    """

    def __init__(self, value: Any, is_pickled: bool = False) -> None:
        self._contents = value, is_pickled

    def open(self) -> Any:
        if self._contents[1]:
            with _opening:
                if self._contents[1]:
                    self._contents = cloudpickle.loads(self._contents[0]), False
        return self._contents[0]

    def __reduce__(self) -> tuple[Any, ...]:
        value, is_pickled = self._contents
        return Sealed, (value if is_pickled else cloudpickle.dumps(value), True)
