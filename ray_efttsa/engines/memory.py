"""Keeps the allocator from handing each round's vectors back to the system."""

import numpy as np


def keep_freed_memory() -> None:
    """Fresh pages cost more than the arithmetic done on them.

    glibc recycles blocks up to the largest size it has seen freed, to a limit of 32 MiB. This one
    is never touched, so it costs nothing there or elsewhere.
    """
    np.empty(31 << 20, np.uint8)
