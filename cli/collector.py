"""Python's cycle collector, set for a process that keeps a large cache."""

import gc


def tune_gc() -> None:
    """By default it walks the whole cache again and again, and each walk delays every answer.

    Reference counts free nearly everything, so waiting costs little memory. What exists at
    the time of a call is never walked again.
    """
    gc.collect()
    gc.freeze()
    gc.set_threshold(100_000, 10, 100)
