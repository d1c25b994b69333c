"""Types and bounds that need no library, so that importing the client loads none."""

from typing import Any, Literal

Json = dict[str, Any]
Label = bool | int | float | str | None
StepEffect = Literal["read", "idempotent", "write"]
MOST_CALLERS, MOST_SHOWN = 256, 32
