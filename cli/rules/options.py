"""Options and paging that the commands about users and roles share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.printing import print_json, say
from habitus.schemas.errors import HabitusError, Refusal
from habitus.schemas.parsing import clean_text, parse_json

if TYPE_CHECKING:
    from habitus.memory.kernel.tables import Table
    from habitus.service.session import Session

T = TypeVar("T")
_DEEPEST = 60


def checked_id(text: str | None) -> str | None:
    if text == "":
        raise typer.BadParameter("must not be empty")
    return text and clean_text(text)


def checked_user(text: str | None) -> str | None:
    if text is not None and len(text) > 255:
        raise typer.BadParameter("may have 255 characters")
    return checked_id(text)


def user_option(help: str) -> Any:
    return typer.Option("--user", "-u", envvar="HABITUS_USER", callback=checked_user, help=help)


User = Annotated[str, user_option("Whose rules.")]
AnyUser = Annotated[str | None, user_option("Only this user's.")]
Owner = Annotated[str | None, user_option("Needed if several users have this id.")]
RuleId = Annotated[str, typer.Argument(callback=checked_id, help="The rule's id.")]
Limit = Annotated[int, typer.Option(min=1, max=10**6, help="At most this many.")]
Offset = Annotated[int, typer.Option(min=0, max=10**9, help="Skip this many.")]


def value_of(text: str) -> Any:
    """JSON if it is JSON, and otherwise the text itself."""
    try:
        return parse_json(clean_text(text).encode(), _DEEPEST)
    except Refusal:
        return clean_text(text)


async def owner_of(
    session: "Session", user_id: str | None, table: "Table[Any]", noun: str, **place: Any
) -> str:
    """The user given, or else the only one with a row at this `key` or `group`."""
    if user_id is not None:
        return user_id
    owners = {owner for owner, _ in await session.read(lambda r: r.rows(table, **place))}
    if len(owners) == 1:
        return owners.pop()
    (name,) = place.values()
    if owners:
        raise HabitusError(f"{len(owners)} users have the {noun} {name}: choose one with --user")
    raise HabitusError(f"no user has the {noun} {name}")


def listed(
    tenant: str, query: Callable[..., list[T]], limit: int, offset: int, as_json: bool
) -> list[T]:
    """One page, for the caller to print as text. With `as_json` it is printed here instead."""
    found = connected(tenant, lambda s: s.read(lambda r: query(r, limit=limit + 1, offset=offset)))
    page = found[:limit]
    if as_json:
        print_json(page)
    if found != page or not (page or as_json):
        say(f"There are more: go on with --offset {offset + limit}." if page else "None.")
    return [] if as_json else page


def list_by_default(app: typer.Typer, listing: Callable[..., None]) -> None:
    """With no subcommand, the group runs `listing`."""

    @app.callback(invoke_without_command=True)
    def bare(
        context: typer.Context,
        user: AnyUser = None,
        as_json: JsonOption = False,
        tenant: TenantOption = "default",
    ) -> None:
        if is_bare(context):
            listing(user, as_json=as_json, tenant=tenant)


def is_bare(context: typer.Context) -> bool:
    """Whether a group was called with no subcommand. Its options are for that case alone."""
    if context.invoked_subcommand is None:
        return True
    for name in context.params:
        if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE":
            raise HabitusError(f"put the options after `{context.invoked_subcommand}`")
    return False
