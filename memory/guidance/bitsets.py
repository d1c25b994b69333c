"""Sets of places, as the bits of an integer: `&` intersects two, and `bit_count` counts one.

Thousands of places take well under a microsecond that way, with no library of arrays.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

Bits = int
_FEW = 16  # places, which are quicker set one at a time than by way of their binary digits
_DIGITS = [bytes(b"01"[byte >> bit & 1] for byte in range(256)) for bit in range(8)]


def below(place: int) -> Bits:
    return (1 << place) - 1


def bits_of(places: Sequence[int]) -> Bits:
    """They are in order."""
    if len(places) <= _FEW:
        return sum([1 << place for place in places])
    digits, one = bytearray(b"0") * (places[-1] + 1), ord("1")
    for place in places:
        digits[place] = one
    return int(digits[::-1], 2)


def places_of(bits: Bits) -> Sequence[int]:
    """In order."""
    first = lowest(bits)
    if bits.bit_count() == bits.bit_length() - first:
        return range(first, bits.bit_length())
    gaps = f"{bits >> first:b}"[::-1].split("1")[1:-1]
    return list(accumulate([len(gap) + 1 for gap in gaps], initial=first))


def lowest(bits: Bits) -> int:
    """The first place, or 0 if there is none."""
    return (bits ^ (bits - 1)).bit_length() - 1 if bits else 0


def latest(bits: Bits, count: int) -> Bits:
    """The last so many of them, or all if there are no more."""
    start = max(0, bits.bit_length() - count)
    if (bits >> start).bit_count() < count:
        if bits.bit_count() <= count:
            return bits
        start = bisect_right(range(start), -count, key=lambda at: -(bits >> at).bit_count()) - 1
    return bits >> start << start


class Slices:
    """A bit-sliced index of codes: for each binary digit, the places whose code has it."""

    __slots__ = ("_slices", "places")

    def __init__(self) -> None:
        self.places: Bits = 0  # that have a code
        self._slices: list[Bits] = []

    def extend(self, places: Sequence[int], codes: Sequence[int]) -> None:
        """The places are in order, and after all that it has."""
        slices = self._slices
        slices += [0] * (max(codes).bit_length() - len(slices))
        if len(places) <= _FEW:
            for place, code in zip(places, codes, strict=True):
                self.places |= (bit := 1 << place)
                while code:
                    slices[digit := code.bit_length() - 1] |= bit
                    code ^= 1 << digit
            return
        spaced = [0] * (places[-1] + 1 - places[0])
        for place, code in zip(places, codes, strict=True):
            spaced[places[-1] - place] = code
        packed = struct.pack(f"<{len(spaced)}I", *spaced)
        for digit in range(len(slices)):
            digits = packed[digit // 8 :: 4].translate(_DIGITS[digit % 8])
            slices[digit] |= int(digits, 2) << places[0]
        self.places |= bits_of(places)

    def equal(self, code: int, among: Bits) -> Bits:
        if code >> len(self._slices):  # so too if it is negative
            return 0
        same = among & self.places
        for ones in self._slices:
            same = same & ones if code & 1 else same ^ (same & ones)
            code >>= 1
        return same

    def less(self, code: int, among: Bits) -> Bits:
        same, less = among & self.places, 0
        if code >> len(self._slices):
            return same
        for digit in reversed(range(len(self._slices))):
            ones = same & self._slices[digit]
            if code >> digit & 1:
                same, less = ones, less | (same ^ ones)
            else:
                same ^= ones
        return less

    def groups(self, among: Bits, least: float = 1) -> Iterator[tuple[int, Bits]]:
        """In order, each code that at least so many of these places have, and those places."""
        waiting = [(len(self._slices), 0, among & self.places)]
        while waiting:
            digit, code, bits = waiting.pop()
            while bits and (least <= 1 or bits.bit_count() >= least):
                if not digit:
                    yield code, bits
                    break
                digit -= 1
                if ones := bits & self._slices[digit]:
                    waiting.append((digit, code | 1 << digit, ones))
                    bits ^= ones

    def has_over(self, count: int, among: Bits) -> bool:
        """Whether these places have more than so many codes."""
        return any(number == count for number, _ in enumerate(self.groups(among)))
