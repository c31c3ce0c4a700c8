"""Getting the user's own modules to the actors."""

import sys
from typing import NamedTuple


class Code(NamedTuple):
    """What an actor needs before it can unpickle the user's functions."""

    path: list[str]

    @classmethod
    def gather(cls) -> "Code":
        return cls(list(sys.path))

    def install(self) -> None:
        sys.path += [entry for entry in self.path if entry not in sys.path]
