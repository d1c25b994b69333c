"""The commonest part of a process map as boxes and arrows, in pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import sqrt
from operator import add
from typing import NamedTuple

from habitus.memory.guidance.process_map import HandOver, ProcessMap, Step
from habitus.service.guidance import captions
from habitus.service.guidance.layers import Edge, Node, arrange

_DETAILS = (20, 32), (18, 30), (16, 28), (14, 26), (12, 24), (10, 22), (9, 18), (8, 14), (6, 10)
_WIDEST, _NARROWEST = 1040, 76  # of the picture, and of the words in a box
LINE = 15  # the height of one of text
_GAP, _MARGIN, _PADDING, _HEAD, _LOOP = 54, 10, 7, 7, 26


class Point(NamedTuple):
    x: float
    y: float


_ORIGIN = Point(0, 0)


@dataclass
class Box:
    """With no `step` it is the start or the end."""

    step: Step | None
    name: list[str]
    figures: list[str]
    middle: Point = _ORIGIN

    @property
    def width(self) -> float:
        named = max(map(captions.width, self.name))
        return round(max([_NARROWEST, named, *map(_small_width, self.figures)])) + 3 * _PADDING

    @property
    def height(self) -> float:
        return LINE * len(self.name + self.figures) + 2 * _PADDING


@dataclass
class Arrow:
    hand_over: HandOver
    label: str
    thickness: float
    goes_back: bool = True
    curve: str = ""
    head: str = ""
    label_at: Point = _ORIGIN

    @property
    def label_width(self) -> float:
        return _small_width(self.label)


@dataclass(frozen=True)
class Picture:
    width: int
    height: int
    boxes: list[Box]
    arrows: list[Arrow]


def draw(whole: ProcessMap) -> Picture:
    """With fewer of the rare steps and hand-overs, for as long as it is too wide to read."""
    for most_steps, usual_hand_overs in _DETAILS:
        picture = _draw(whole, *_commonest(whole, most_steps, usual_hand_overs))
        if picture.width <= _WIDEST:
            break
    return picture


def _draw(whole: ProcessMap, steps: list[Step], hand_overs: list[HandOver]) -> Picture:
    boxes = [
        Box(None, ["Start"], []),
        *(Box(step, captions.lines_of(step.name), captions.of_step(step, whole)) for step in steps),
        Box(None, ["End"], []),
    ]
    most = max((one.count for one in hand_overs), default=1)
    arrows = [
        Arrow(one, captions.of_hand_over(one, whole), round(1 + 3.5 * sqrt(one.count / most), 1))
        for one in hand_overs
    ]
    return _Sheet(boxes, arrows).picture()


def _commonest(whole: ProcessMap, most: int, usual: int) -> tuple[list[Step], list[HandOver]]:
    """Each step keeps a way from the start and a way on, however rare those are.

    The ways from the start come first, so that none of them is drawn as going back.
    """
    steps = _with_forerunners(whole)[:most]
    names = {None, *(step.name for step in steps)}
    between = [one for one in whole.hand_overs if {one.source, one.target} <= names]
    ways_in: list[HandOver] = []
    reached: set[str | None] = {None}
    while way := next(
        (w for w in between if w.source in reached and w.target not in reached), None
    ):
        ways_in.append(way)
        reached.add(way.target)
    ways_on = {one.source: one for one in reversed(between) if one.source != one.target}
    chosen = {*ways_in, *ways_on.values(), *between[: usual // 2]}
    chosen.update([one for one in between if one not in chosen][: max(0, usual - len(chosen))])
    return steps, ways_in + [one for one in between if one in chosen and one not in ways_in]


def _with_forerunners(whole: ProcessMap) -> list[Step]:
    """Each after the step that it mostly follows, without which it would seem to come from afar."""
    named: dict[str | None, Step] = {step.name: step for step in whole.steps}
    before = {w.target: w.source for w in reversed(whole.hand_overs) if w.source != w.target}
    names = dict.fromkeys(one for name in named for one in (before.get(name), name))
    return [named[name] for name in names if name is not None]


class _Sheet:
    def __init__(self, boxes: list[Box], arrows: list[Arrow]) -> None:
        self._arrows = arrows
        self._boxes = {Node(box.width / 2, box.width / 2): box for box in boxes}
        nodes = list(self._boxes)
        named = {box.step and box.step.name: node for node, box in self._boxes.items()}
        self._edges: list[tuple[Arrow, Edge]] = []
        self._loops: list[tuple[Arrow, Node]] = []
        for arrow in arrows:
            one, room = arrow.hand_over, arrow.label_width
            source, target = (
                nodes[0] if one.source is None else named[one.source],
                named[one.target],
            )
            if source is target:
                source.right += _LOOP + room
                self._loops.append((arrow, source))
            else:
                self._edges.append((arrow, Edge(source, target, arrow.thickness**3, room)))
        self._layers = arrange(nodes, [edge for _, edge in self._edges])
        self._heights = [
            max(self._boxes[node].height for node in layer if node in self._boxes)
            for layer in self._layers
        ]
        self._gaps = [_gap_below(layer) for layer in self._layers]
        rows = map(add, self._heights, self._gaps)
        self._tops: list[float] = list(accumulate(rows, initial=_MARGIN))
        self._labels: list[tuple[Point, float]] = []  # with the width of each

    def picture(self) -> Picture:
        nodes = [node for layer in self._layers for node in layer]
        for node in nodes:
            node.x = round(node.x + _MARGIN)
        for node, box in self._boxes.items():
            box.middle = self._middle(node)
        for arrow, edge in self._edges:
            self._route(arrow, edge)
        for arrow, node in self._loops:
            _loop(arrow, self._boxes[node])
        width = round(max(node.x + node.right for node in nodes) + _MARGIN)
        height = round(self._tops[-1] - _GAP + _MARGIN)
        return Picture(width, height, list(self._boxes.values()), self._arrows)

    def _middle(self, node: Node) -> Point:
        return Point(node.x, self._tops[node.layer] + self._heights[node.layer] / 2)

    def _route(self, arrow: Arrow, edge: Edge) -> None:
        """It runs straight through layers and bends only between them, so it meets no box."""
        upper, *between, lower = edge.route
        first, last = self._port(upper, edge, 1), self._port(lower, edge, -1)
        arrow.goes_back = edge.goes_back
        tip, way = (first, -1) if edge.goes_back else (last, 1)
        base, half = Point(tip.x, tip.y - way * _HEAD), 3 + arrow.thickness / 2
        arrow.head = f"M{_at(tip)} L{base.x - half:g},{base.y:g} h{2 * half:g} Z"
        first, last = (base, last) if edge.goes_back else (first, base)

        xs = [first.x, *(node.x for node in between), last.x]
        arrow.curve = f"M{_at(first)}"
        for layer, (before, after) in enumerate(pairwise(xs), upper.layer + 1):
            high = Point(before, max(first.y, self._tops[layer] - self._gaps[layer - 1]))
            low = Point(after, min(last.y, self._tops[layer]))
            half_way = (high.y + low.y) / 2
            arrow.curve += (
                f" V{high.y:g} C{before:g},{half_way:g} {after:g},{half_way:g} {_at(low)}"
            )
        arrow.curve += f" V{last.y:g}"
        if between:
            arrow.label_at = self._middle(edge.route[len(edge.route) // 2])
        else:
            arrow.label_at = min(_along(high, low), key=lambda at: self._covered(at, edge.room))
            self._labels.append((arrow.label_at, edge.room))

    def _port(self, node: Node, edge: Edge, side: int) -> Point:
        """Where it meets the bottom (1) or the top (-1) of a box, among the others that do."""
        end, beside = (0, 1) if side == 1 else (-1, -2)
        sharing = [one for _, one in self._edges if one.route[end] is node]
        sharing.sort(key=lambda one: one.route[beside].x)
        box = self._boxes[node]
        pitch = min(44, (box.width - 2 * _PADDING) / len(sharing))
        offset = pitch * (sharing.index(edge) - (len(sharing) - 1) / 2)
        return Point(round(box.middle.x + offset), box.middle.y + side * box.height / 2)

    def _covered(self, at: Point, room: float) -> float:
        """How much of the labels so far a label here would hide."""
        return sum(
            max(0, (room + width) / 2 + 4 - abs(at.x - other.x)) * max(0, 13 - abs(at.y - other.y))
            for other, width in self._labels
        )


def _gap_below(layer: list[Node]) -> int:
    """Arrows that fan out need more height to be told apart."""
    sideways = sum(abs(node.x - lower.x) for node in layer for lower, _ in node.below)
    return _GAP + min(_GAP, round(sideways / 30))


def _along(high: Point, low: Point) -> Iterator[Point]:
    """Points of the bend between two, from its middle outward."""
    for t in (0.5, 0.35, 0.65, 0.25, 0.75, 0.15, 0.85):
        across, down = t * t * (3 - 2 * t), 1.5 * t * (1 - t) + t**3
        yield Point(round(high.x + (low.x - high.x) * across), high.y + (low.y - high.y) * down)


def _loop(arrow: Arrow, box: Box) -> None:
    x, y = box.middle.x + box.width / 2, box.middle.y
    arrow.curve = f"M{x:g},{y - 10:g} c{_LOOP},-4 {_LOOP + 4},20 {_HEAD},20"
    arrow.head = f"M{x:g},{y + 10:g} l{_HEAD},-5 v10 Z"
    arrow.label_at = Point(x + _LOOP + arrow.label_width / 2, y)


def _small_width(text: str) -> float:
    return round(captions.width(text) * 11 / 12)


def _at(point: Point) -> str:
    return f"{point.x:g},{point.y:g}"
