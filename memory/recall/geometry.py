"""The arithmetic of stored vectors. All sums are of integers, so every machine gets the same.

A vector has a signed byte for each dimension. Its code has only the signs, a bit for each.
"""

import numpy as np
from numpy.typing import NDArray

from habitus.memory.recall.sums import SCALE

Points = NDArray[np.float64]
_ROUNDS = 6


def quantised(vectors: NDArray[np.float32]) -> NDArray[np.int8]:
    """Of vectors of length 1."""
    return np.rint(vectors * SCALE).astype(np.int8)


def points_of(marks: bytes, dimensions: int, *, are_codes: bool = False) -> Points:
    """A row for each vector, or for each code."""
    if not are_codes:
        return np.frombuffer(marks, np.int8).reshape(-1, dimensions).astype(np.float64)
    packed = np.frombuffer(marks, np.uint8).reshape(-1, -(-dimensions // 8))
    return np.unpackbits(packed, axis=1, count=dimensions) * (2.0 * SCALE) - SCALE


def code_of(vector: bytes) -> bytes:
    return np.packbits(np.frombuffer(vector, np.int8) > 0).tobytes()


def nearest_centres(centres: bytes, vector: bytes, most: int) -> list[int]:
    """By angle, the nearest first."""
    points = points_of(centres, len(vector))
    closeness = _closeness(points, points_of(vector, len(vector))[0])
    found: list[int] = np.argsort(-closeness, kind="stable")[:most].tolist()
    return found


def agreement(codes: bytes, vector: bytes) -> Points:
    """Rises with the cosine between the vector and each one that a code was made of."""
    packed = np.frombuffer(codes, np.uint8).reshape(-1, -(-len(vector) // 8))
    signs = np.unpackbits(packed, axis=1, count=len(vector))
    asked = np.frombuffer(vector, np.int8).astype(np.float32)
    return np.asarray(np.einsum("cd,d->c", signs, asked), dtype=np.float64)


def halves(points: Points) -> tuple[list[int], list[int]]:
    """The rows of two clusters, by 2-means. Neither has less than a quarter."""
    one = points[np.argmin(points @ points.sum(axis=0))]
    sums = np.array([one, points[np.argmin(points @ one)]])
    for _ in range(_ROUNDS):
        lean = _closeness(sums[:1], points.T) - _closeness(sums[1:], points.T)
        order, least = np.argsort(lean[0], kind="stable"), len(points) // 4
        cut = min(max(int((lean < 0).sum()), least), len(points) - least)
        sums = np.array([points[order[cut:]].sum(axis=0), points[order[:cut]].sum(axis=0)])
    return sorted(order[:cut].tolist()), sorted(order[cut:].tolist())


def _closeness(centres: Points, vectors: Points) -> Points:
    found: Points = centres @ vectors / np.sqrt(np.einsum("cd,cd->c", centres, centres) + 1)
    return found
