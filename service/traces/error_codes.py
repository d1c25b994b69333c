"""A failure's code as the client would have given it, from the name of its error alone."""

import re

from habitus.schemas.steps import Error
from habitus.service.traces.reported import as_name

_LONGEST_CODE = 100
_IS_A_NAME = re.compile(r"[\w.:$/-]+")  # else it is a message, which may quote an argument
_BY_WORDS = [
    (re.compile(words, re.IGNORECASE), code)
    for words, code in (
        ("rate_?limit|throttl|too_?many_?requests|resource_?exhausted|insufficient_quota", "429"),
        ("overloaded", "529"),
        ("service_?unavailable|^unavailable$", "503"),
        ("time_?out|timed_?out|deadline_?exceeded", "TIMEOUT"),
        (
            "connect(ion)?_?(error|exception|refused|reset)|unknownhost|econn|enotfound",
            "CONNECTION",
        ),
    )
]
_NEVER_SENT = re.compile("(?i)connect_?(error|exception|timeout)|refused|unknownhost|enotfound")


def error_named(name: object, retry_after_ms: float | None = None) -> Error:
    """`name` is a status, or the class of an exception."""
    if (text := as_name(name, _LONGEST_CODE)) is None or not _IS_A_NAME.fullmatch(text):
        return Error(retry_after_ms=retry_after_ms)
    text = text.rpartition(".")[2] or text
    return Error(
        code=next((code for words, code in _BY_WORDS if words.search(text)), text),
        retry_after_ms=retry_after_ms,
        not_started=True if _NEVER_SENT.search(text) else None,
        permanent=True if text == "insufficient_quota" else None,
    )
