"""How listings are paged."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Query

from habitus.api.gateway import Session
from habitus.schemas.envelope import Model

T = TypeVar("T")
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]


class Page(Model, Generic[T]):
    items: list[T]
    next_offset: int | None


def page_of(everything: list[T], limit: int, offset: int) -> Page[T]:
    end = offset + limit
    return Page(items=everything[offset:end], next_offset=end if end < len(everything) else None)


@dataclass
class _Paging:
    limit: Limit = 100
    offset: Offset = 0

    async def read(
        self, session: Session, query: Callable[..., list[T]], *args: Any, **options: Any
    ) -> Page[T]:
        """For a query that pages by itself. One more is asked for, to see if a page follows."""
        paged = partial(query, limit=self.limit + 1, offset=self.offset, **options)
        found = await session.read(lambda reader: paged(reader, *args))
        following = self.offset + self.limit if len(found) > self.limit else None
        return Page(items=found[: self.limit], next_offset=following)


Paging = Annotated[_Paging, Depends()]
