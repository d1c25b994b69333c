"""A layered layout of a directed graph, from the top down, after Sugiyama, Tagawa and Toda."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import combinations, pairwise
from math import inf

_SPACE, _SWEEPS, _SETTLINGS = 14, 8, 120
_STRAIGHT = 12  # how much more a long edge resists a bend in its middle than at its ends


@dataclass(eq=False)
class Node:
    """It takes so much room to the `left` and `right` of its `x`."""

    left: float
    right: float
    layer: int = 0
    x: float = 0
    above: "list[tuple[Node, float]]" = field(default_factory=list)  # with each edge's weight
    below: "list[tuple[Node, float]]" = field(default_factory=list)


@dataclass(eq=False)
class Edge:
    """Its `route` has a node in each layer from its upper end to its lower.

    If there are any between those, the middle one has `room` for a label.
    """

    source: Node
    target: Node
    weight: float
    room: float
    route: list[Node] = field(default_factory=list)

    @property
    def goes_back(self) -> bool:
        return self.route[0] is self.target


def arrange(nodes: list[Node], edges: list[Edge]) -> list[list[Node]]:
    """Places and routes them, and gives the layers. The first node is on top and the last at the
    bottom. Of the edges that make a cycle, the latest in the list goes back. None may be a loop."""
    _assign_layers(nodes, edges)
    layers: list[list[Node]] = [[] for _ in range(nodes[-1].layer + 1)]
    for node in nodes:
        layers[node.layer].append(node)
    for edge in edges:
        upper, lower = edge.route
        between = [Node(2, 2, layer) for layer in range(upper.layer + 1, lower.layer)]
        edge.route = [upper, *between, lower]
        for node in between:
            layers[node.layer].append(node)
        if between:
            middle = edge.route[len(edge.route) // 2]
            middle.left = middle.right = edge.room / 2
        for high, low in pairwise(edge.route):
            weight = edge.weight * (_STRAIGHT if high in between and low in between else 1)
            high.below.append((low, weight))
            low.above.append((high, weight))
    layers = min(_orders(layers), key=_crossings)
    _place(layers)
    for edge in edges * 2:  # the second time, others have made room
        _straighten(edge, layers)
    least = min(node.x - node.left for layer in layers for node in layer)
    for layer in layers:
        for node in layer:
            node.x -= least
    return layers


def _assign_layers(nodes: list[Node], edges: list[Edge]) -> None:
    higher = {node: {nodes[0]} for node in nodes}
    higher[nodes[0]], higher[nodes[-1]] = set(), set(nodes[:-1])
    for edge in edges:
        closes_a_cycle = edge.target in higher[edge.source]
        edge.route = [edge.target, edge.source] if closes_a_cycle else [edge.source, edge.target]
        upper, lower = edge.route
        for node in nodes:
            if node is lower or lower in higher[node]:
                higher[node] |= {upper, *higher[upper]}
    for node in TopologicalSorter(higher).static_order():
        node.layer = max((one.layer + 1 for one in higher[node]), default=0)


def _orders(layers: list[list[Node]]) -> Iterator[list[list[Node]]]:
    """Sweeps down and up, and sorts each layer by the mean place of its nodes' neighbours."""
    for sweep in range(_SWEEPS):
        for layer in layers[:: -1 if sweep % 2 else 1]:
            layer.sort(key=lambda node: _mean(node, node.below if sweep % 2 else node.above, 0))
            _number(layer)
        for _ in range(2):
            for layer in layers:
                _swap_neighbours(layer)
        yield [list(layer) for layer in layers]


def _number(layer: list[Node]) -> None:
    for place, node in enumerate(layer):
        node.x = place - len(layer) / 2


def _swap_neighbours(layer: list[Node]) -> None:
    for place in range(len(layer) - 1):
        left, right = layer[place : place + 2]
        if _crossed(right, left) < _crossed(left, right):
            layer[place : place + 2] = right, left
    _number(layer)


def _crossed(left: Node, right: Node) -> int:
    sides = (left.above, right.above), (left.below, right.below)
    return sum(a.x > b.x for ours, theirs in sides for a, _ in ours for b, _ in theirs)


def _crossings(layers: list[list[Node]]) -> int:
    return sum(_crossed(*pair) for layer in layers for pair in combinations(layer, 2))


def _mean(node: Node, neighbours: list[tuple[Node, float]], power: int = 1) -> float:
    total = sum(weight**power for _, weight in neighbours)
    return sum(one.x * weight**power for one, weight in neighbours) / total if total else node.x


def _place(layers: list[list[Node]]) -> None:
    for layer in layers:
        _number(layer)
    for settling in range(_SETTLINGS):
        for layer in layers[:: -1 if settling % 2 else 1]:
            _settle(layer)


def _straighten(edge: Edge, layers: list[list[Node]]) -> None:
    """Each stretch of it goes on straight down for as long as its neighbours leave room."""
    stretch: list[Node] = []
    low, high = -inf, inf
    for node in edge.route[1:-1]:
        layer = layers[node.layer]
        place = layer.index(node)
        least = max((one.x + one.right + _SPACE + node.left for one in layer[:place]), default=-inf)
        most = min((o.x - o.left - _SPACE - node.right for o in layer[place + 1 :]), default=inf)
        if least > high or most < low:
            stretch, low, high = [], -inf, inf
        stretch.append(node)
        low, high = max(low, least), min(high, most)
        x = min(max(stretch[0].x, low), high)
        for one in stretch:
            one.x = x


def _settle(layer: list[Node]) -> None:
    """Each as near to its neighbours as order and room allow, by pooling adjacent violators."""
    offsets = [0.0]
    for left, right in pairwise(layer):
        offsets.append(offsets[-1] + left.right + _SPACE + right.left)
    pools: list[tuple[float, float, int]] = []  # where each would be, its weight and its size
    for node, offset in zip(layer, offsets, strict=True):
        neighbours = node.above + node.below
        at, weight, size = _mean(node, neighbours) - offset, sum(w for _, w in neighbours) or 1, 1
        while pools and pools[-1][0] > at:
            other_at, other_weight, other_size = pools.pop()
            at = (at * weight + other_at * other_weight) / (weight + other_weight)
            weight, size = weight + other_weight, size + other_size
        pools.append((at, weight, size))
    places = [at for at, _, size in pools for _ in range(size)]
    for node, at, offset in zip(layer, places, offsets, strict=True):
        node.x = at + offset
