"""Slow and obvious versions of what the targets check."""

import orjson

STAR, ONE = object(), object()


def tokens(pattern):
    """None if it ends in a lone backslash."""
    found, escaped = [], False
    for character in pattern:
        if escaped or character != "\\":
            found.append(character if escaped else {"*": STAR, "?": ONE}.get(character, character))
        escaped = not escaped and character == "\\"
    return None if escaped else found


def overlap(ours, theirs):
    """Whether some name matches both globs: a search of every pair of places in them."""
    ours, theirs = [*tokens(ours), None], [*tokens(theirs), None]
    reached, waiting = set(), [(0, 0)]
    while waiting:
        i, j = place = waiting.pop()
        if place in reached:
            continue
        reached.add(place)
        a, b = ours[i], theirs[j]
        waiting += [(i + 1, j)] * (a is STAR) + [(i, j + 1)] * (b is STAR)
        if None not in (a, b) and (a == b or {a, b} & {STAR, ONE}):
            waiting.append((i + (a is not STAR), j + (b is not STAR)))
    return (len(ours) - 1, len(theirs) - 1) in reached


def events_in(data):
    """The objects of a faultless file of JSON Lines or of one JSON value. None for any other."""
    try:
        whole = orjson.loads(data)
        values = whole if isinstance(whole, list) else [whole]
    except orjson.JSONDecodeError:
        try:
            values = [orjson.loads(line) for line in data.splitlines() if line.strip()]
        except orjson.JSONDecodeError:
            return None
    return values if all(isinstance(value, dict) for value in values) else None
