"""The vectors that a model gave a user's memories, filed in a tree of cells of similar ones.

No model runs here: vectors arrive as events. A leaf holds its memories' codes, and a cell above it
the centres of its children. A cell that grows too large is split in two, as in a B-tree.

`geometry` is imported where it is used, so that nothing but filing and finding needs numpy.
"""

from base64 import b64decode
from collections.abc import Sequence

import msgspec

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.recall.records import MEMORIES, PROFILES, Memory, ordinal
from habitus.memory.recall.sums import centre_of, summed
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import derive
from habitus.schemas.recall import MemoriesEmbedded, VectorsDropped

PAGE = 100  # memories
_LEAF, _BRANCH = 128, 64  # the most members of a cell
_BRANCHES_TRIED = 4  # for the leaf of a new vector


class Space(Record):
    """One model's vectors. Each memory before the place `through` has one, or is `stale`."""

    model: str
    total: list[int]  # their sum
    count: int = 0
    through: int = 0
    stale: list[int] = msgspec.field(default_factory=list)
    root: int = 0
    last_cell: int = 0


class Cell(Record):
    """`members` are places in a leaf, whose height is 0, and else cells. Each has its mark."""

    number: int
    height: int = 0
    parent: int | None = None
    members: list[int] = msgspec.field(default_factory=list)
    marks: bytes = b""


class Vector(Record):
    place: int
    values: bytes
    parent: int


SPACES = Table("conversation_space", Space)  # by model
CELLS = Table("conversation_cell", Cell)  # grouped by model, as vectors are
VECTORS = Table("conversation_vector", Vector)


def embedded_text(memory: Memory) -> str:
    return f"{memory.speaker}: {memory.text}" if memory.speaker else memory.text


def text_digest(memory: Memory) -> str:
    return derive(memory.id, embedded_text(memory))


def vectors_at(view: View, model: str, places: Sequence[int]) -> dict[int, bytes]:
    found = view.get_many(VECTORS, ((ordinal(place), model) for place in places))
    return {vector.place: vector.values for vector in found}


def nearest_leaves(view: View, space: Space, vector: bytes, most: int, branches: int) -> list[Cell]:
    """Going down through so many of the nearest cells at each height."""
    from habitus.memory.recall import geometry

    cells = _cells(view, space, [space.root])
    while cells and cells[0].height:
        members = [member for cell in cells for member in cell.members]
        centres, width = b"".join(c.marks for c in cells), branches if cells[0].height > 1 else most
        nearest = geometry.nearest_centres(centres, vector, width)
        cells = _cells(view, space, [members[at] for at in nearest])
    return cells


def store_vectors(ctx: HandlerContext, event: MemoriesEmbedded) -> None:
    """A vector is passed over if its memory has one, or has changed since it was read."""
    if (profile := ctx.get(PROFILES)) is None:
        return
    space = ctx.edit(SPACES, event.model) or ctx.put(
        SPACES, Space(model=event.model, total=[0] * event.dimensions), event.model
    )
    given = {one.place: (one.digest, b64decode(one.vector)) for one in event.vectors}
    if {event.dimensions, *(len(values) for _, values in given.values())} != {len(space.total)}:
        raise Refusal("invalid_event", f"vectors: this model's have {len(space.total)} dimensions")
    reached = range(space.through, min(event.through, profile.turns, space.through + PAGE))
    places, space.stale = [*space.stale[:PAGE], *reached], space.stale[PAGE:]
    space.through += len(reached)
    for memory in ctx.get_many(MEMORIES, ((ordinal(place), "") for place in places)):
        digest, values = given.get(memory.place, ("", b""))
        if digest == text_digest(memory):
            _file(ctx, space, memory.place, values)
        else:
            space.stale.append(memory.place)


def drop_vectors(ctx: HandlerContext, places: Sequence[int]) -> None:
    """Of memories that were changed, and so want new ones, or deleted."""
    if not places:
        return
    left = [m.place for m in ctx.get_many(MEMORIES, ((ordinal(p), "") for p in places))]
    for model in ctx.keys(SPACES):
        if space := ctx.edit(SPACES, model):
            _unfile(ctx, space, places)
            stale = set(space.stale).difference(places).union(left)
            space.stale = sorted(place for place in stale if place < space.through)


def drop_page(ctx: HandlerContext, event: VectorsDropped) -> None:
    """The latest go first, so that those which are left can be built on again."""
    if (space := ctx.edit(SPACES, event.model)) is None:
        return
    places = range(max(0, space.through - PAGE), space.through)
    _unfile(ctx, space, places)
    space.through, space.stale = places.start, [p for p in space.stale if p < places.start]
    if not space.through:
        ctx.delete(SPACES, event.model)


def _file(ctx: HandlerContext, space: Space, place: int, values: bytes) -> None:
    try:
        from habitus.memory.recall import geometry
    except ModuleNotFoundError:
        lack = "storing vectors needs numpy: install `habitus-client[recall]`"
        raise Refusal("internal_error", lack) from None

    nearest = nearest_leaves(ctx, space, values, 1, _BRANCHES_TRIED)
    leaf = _opened(ctx, space, nearest[0].number if nearest else space.root)
    leaf.members.append(place)
    leaf.marks += geometry.code_of(values)
    vector = Vector(place=place, values=values, parent=leaf.number)
    ctx.put(VECTORS, vector, ordinal(place), space.model)
    space.total, space.count = summed(space.total, values, 1), space.count + 1
    while len(leaf.members) > (_BRANCH if leaf.height else _LEAF):
        leaf = _split(ctx, space, leaf)


def _split(ctx: HandlerContext, space: Space, cell: Cell) -> Cell:
    """Returns its parent."""
    from habitus.memory.recall import geometry

    if cell.parent is None:
        cell.parent = space.root = _new_cell(ctx, space, cell.height + 1, None).number
    sibling = _new_cell(ctx, space, cell.height, cell.parent)
    points = geometry.points_of(cell.marks, len(space.total), are_codes=not cell.height)
    marked = list(_marks(cell).items())
    for half, rows in zip((cell, sibling), geometry.halves(points), strict=True):
        _set_marks(half, dict(marked[row] for row in rows))
        _tell_parent(ctx, space, half)
    if cell.height:
        for child in _cells(ctx, space, sibling.members):
            _opened(ctx, space, child.number).parent = sibling.number
    else:
        for place, values in vectors_at(ctx, space.model, sibling.members).items():
            moved = Vector(place=place, values=values, parent=sibling.number)
            ctx.put(VECTORS, moved, ordinal(place), space.model)
    return _opened(ctx, space, cell.parent)


def _unfile(ctx: HandlerContext, space: Space, places: Sequence[int]) -> None:
    """The centres above them are worked out again, so that they bear no trace of what has gone."""
    vectors = ctx.get_many(VECTORS, ((ordinal(place), space.model) for place in set(places)))
    for vector in vectors:
        ctx.drop(VECTORS, ordinal(vector.place), space.model)
        space.total, space.count = summed(space.total, vector.values, -1), space.count - 1
    numbers, gone = sorted({vector.parent for vector in vectors}), set(places)
    while numbers:
        cells = [_opened(ctx, space, cell.number) for cell in _cells(ctx, space, numbers)]
        for cell in cells:
            if not cell.height:
                _set_marks(cell, {p: code for p, code in _marks(cell).items() if p not in gone})
            _tell_parent(ctx, space, cell)
            if not cell.members:
                ctx.drop(CELLS, str(cell.number), space.model)
        numbers = sorted({cell.parent for cell in cells if cell.parent is not None})


def _tell_parent(ctx: HandlerContext, space: Space, cell: Cell) -> None:
    if cell.parent is None:
        return
    marks = _marks(parent := _opened(ctx, space, cell.parent))
    if cell.members:
        marks[cell.number] = centre_of(cell.marks, len(space.total), are_codes=not cell.height)
    else:
        del marks[cell.number]
    _set_marks(parent, marks)


def _marks(cell: Cell) -> dict[int, bytes]:
    size = len(cell.marks) // max(1, len(cell.members))
    return {one: cell.marks[at * size : (at + 1) * size] for at, one in enumerate(cell.members)}


def _set_marks(cell: Cell, marks: dict[int, bytes]) -> None:
    cell.members, cell.marks = list(marks), b"".join(marks.values())


def _cells(view: View, space: Space, numbers: Sequence[int]) -> list[Cell]:
    return view.get_many(CELLS, ((str(number), space.model) for number in numbers))


def _opened(ctx: HandlerContext, space: Space, number: int) -> Cell:
    """Only the root of an empty tree has no row."""
    cell = ctx.edit(CELLS, str(number), space.model)
    return cell or ctx.put(CELLS, Cell(number=number), str(number), space.model)


def _new_cell(ctx: HandlerContext, space: Space, height: int, parent: int | None) -> Cell:
    space.last_cell += 1
    cell = Cell(number=space.last_cell, height=height, parent=parent)
    return ctx.put(CELLS, cell, str(cell.number), space.model)
