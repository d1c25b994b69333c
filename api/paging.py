"""How listings are paged."""

from typing import Annotated, Generic, TypeVar

from fastapi import Query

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
