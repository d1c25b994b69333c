"""Asking for copies of users' rules."""

from typing import Annotated

from pydantic import Field

from habitus.schemas.envelope import Model, Name

MOST_USERS, MOST_ROLES = 256, 16


class Wanted(Model):
    """A user's rules, with what these roles have promoted. `tag` is that of the copy in hand."""

    user_id: Name
    role_ids: Annotated[tuple[Name, ...], Field(max_length=MOST_ROLES)] = ()
    tag: Annotated[str, Field(max_length=64)] = ""


class CopiesWanted(Model):
    """`wait` is how many seconds to wait for one of them to change."""

    users: Annotated[list[Wanted], Field(min_length=1, max_length=MOST_USERS)]
    wait: Annotated[float, Field(ge=0, le=30)] = 0
