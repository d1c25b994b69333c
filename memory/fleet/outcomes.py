"""What the ending of a call says of its dependency."""

import re
from typing import Literal

from habitus.schemas.steps import Error

# The vendor answered, if only with a refusal; it failed; it said 429; or nothing was learned.
Outcome = Literal["answered", "failed", "throttled", "unknown"]

_FAILED = re.compile(
    r"5\d\d|408|.*(time_?d?[ _-]?out|conn(ect|reset|refused|aborted)|network|broken_?pipe).*"
    r"|e(pipe|hostunreach|netunreach|notfound|ai_again)|unavailable|deadline_exceeded",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"4\d\d")


def outcome_of(error: Error) -> Outcome:
    code = "" if error.inner else (error.code or "")[:100]
    if code == "429":
        return "unknown" if error.permanent else "throttled"  # no pace mends a spent quota
    if _FAILED.fullmatch(code):
        return "failed"
    return "answered" if _REFUSED.fullmatch(code) else "unknown"
