"""How long to wait before trying again."""

import random


def backoff(failures: int, *, first_s: float, longest_s: float) -> float:
    """Doubles with each failure, less up to half so that waiters do not return together."""
    ceiling: float = min(longest_s, first_s * 2 ** min(failures - 1, 30))
    return ceiling * random.uniform(0.5, 1)
