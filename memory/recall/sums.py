"""The part of `geometry` that taking a vector out needs. It has no numpy, since a turn or a tick
may take one out in any process that shares a file."""

from array import array
from operator import add, sub

SCALE = 127  # the length of a stored vector


def summed(total: list[int], vector: bytes, sign: int) -> list[int]:
    return list(map(add if sign > 0 else sub, total, array("b", vector)))


def centre_of(marks: bytes, dimensions: int, *, are_codes: bool) -> bytes:
    """The mean of some vectors, or of codes, in which a bit stands for `SCALE` or its negative."""
    if are_codes:
        digits, width = f"{int.from_bytes(marks):0{8 * len(marks)}b}", -(-dimensions // 8) * 8
        count = len(digits) // width
        sums = [SCALE * (2 * digits[at::width].count("1") - count) for at in range(dimensions)]
    else:
        values, count = array("b", marks), len(marks) // dimensions
        sums = [sum(values[at::dimensions]) for at in range(dimensions)]
    return array("b", [round(one / count) for one in sums]).tobytes()
