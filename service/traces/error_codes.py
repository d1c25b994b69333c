"""A failure's code as the client would have given it, from its error's name or message."""

import re

from habitus.schemas.steps import Error

# A class, after its module. Anything else is a message, which may quote an argument.
_NAME = re.compile(r"(?:<class ')?\*?(?:(?:[\w.-]+/)*[\w.-]+\.)?(\w{1,100})(?:'>)?")
_BETWEEN_MODULES = re.compile(r"::|[$\\]")
_BY_WORDS = [
    (re.compile(words, re.IGNORECASE), code)
    for words, code in (
        ("rate_?limit|throttl|too_?many_?requests|resource_?exhausted|insufficient_quota", "429"),
        ("^slowdown$|(requestlimit|throughput)exceeded", "429"),
        ("overloaded", "529"),
        ("service_?unavailable|^unavailable$", "503"),
        ("time_?out|timed_?out|deadline_?exceeded", "TIMEOUT"),
        ("connect(ion)?_?(error|exception|refused|reset)", "CONNECTION"),
        ("unknownhost|^econn|^enotfound$", "CONNECTION"),
    )
]
# A wrong yes would repeat a payment, so each is a whole name.
_NEVER_SENT = re.compile(
    "Connect(Error|Exception|Timeout(Error|Exception)?)|(Endpoint|New)ConnectionError"
    "|ConnectionRefusedError|UnknownHostException|ECONNREFUSED|ENOTFOUND"
)
_HTTP_STATUS = re.compile(
    r"(?i)\b(?:http|status|error)(?:[ _]?(?:code|error))?\W{0,3}([45]\d\d)\b"
    r"|\b([45]\d\d)\W{0,2}(?:client error|server error|too many requests|service unavailable)"
)
READ_OF_A_MESSAGE = 4000  # characters


def status_in(message: str) -> int:
    """The HTTP status that an error's message names, or 0."""
    found = _HTTP_STATUS.search(message, 0, READ_OF_A_MESSAGE)
    return int(found[1] or found[2]) if found else 0


def error_named(name: str) -> Error:
    """`name` is a status, or the class of an exception."""
    if not (found := _NAME.fullmatch(_BETWEEN_MODULES.sub(".", name))):
        return Error()
    own = found[1]
    return Error(
        code=next((code for words, code in _BY_WORDS if words.search(own)), own),
        not_started=True if _NEVER_SENT.fullmatch(own) else None,
        permanent=True if own == "insufficient_quota" else None,
    )
