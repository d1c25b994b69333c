"""The handlers of erasure."""

from habitus.memory.erasure import own_rows, tombstones, traces

WIRING = [*tombstones.WIRING, *own_rows.WIRING, *traces.WIRING]
