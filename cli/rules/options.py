"""Options and paging that the commands about users and roles share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.printing import print_json, say
from habitus.memory.rules.records import TENANT, VERSIONS
from habitus.memory.rules.rulebooks import Rulebook
from habitus.schemas.errors import HabitusError, Refusal
from habitus.schemas.parsing import clean_text, parse_json
from habitus.schemas.rules import Scope

if TYPE_CHECKING:
    from habitus.memory.kernel.context import Reader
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


User = Annotated[str | None, user_option("Whose rules, or the author of shared ones.")]
AnyUser = Annotated[str | None, user_option("Only this user's.")]
Owner = Annotated[str | None, user_option("Needed if several users have this id.")]
FolderUser = Annotated[
    str | None,
    typer.Option("--user", "-u", callback=checked_user, help="For the rules that name no owner."),
]
ScopeOption = Annotated[
    Scope | None,
    typer.Option("--scope", case_sensitive=False, help="`tenant` for the rules of everyone."),
]
RoleOption = Annotated[
    str | None, typer.Option("--role", callback=checked_user, help="The rules of this role.")
]
RuleId = Annotated[str, typer.Argument(callback=checked_id, help="The rule's id.")]
Limit = Annotated[int, typer.Option(min=1, max=10**6, help="At most this many.")]
Offset = Annotated[int, typer.Option(min=0, max=10**9, help="Skip this many.")]


def value_of(text: str) -> Any:
    """JSON if it is JSON, and otherwise the text itself."""
    try:
        return parse_json(clean_text(text).encode(), _DEEPEST)
    except Refusal:
        return clean_text(text)


def shared_book(scope: Scope | None, role: str | None) -> Rulebook | None:
    """The shared rules that `--scope` and `--role` name, if they name any."""
    if role is not None and scope not in (None, "role"):
        raise HabitusError(f"--role does not go with --scope {scope}")
    if scope == "role" and role is None:
        raise HabitusError("--scope role: name the role with --role")
    return Rulebook.shared(role) if role or scope == "tenant" else None


def named_book(user: str | None, scope: Scope | None, role: str | None) -> Rulebook:
    return owned(shared_book(scope, role) or Rulebook("user", user))


def owned(book: Rulebook) -> Rulebook:
    if book.scope == "user" and book.user_id is None:
        raise HabitusError("say whose rules: --user ID, --role ID or --scope tenant")
    return book


async def book_with(
    session: "Session", rule_id: str, user: str | None, scope: Scope | None, role: str | None
) -> Rulebook:
    """The rulebook that is named, or else the only one that has or had a rule of this id."""
    if user is not None or shared_book(scope, role):
        return named_book(user, scope, role)

    def find(reader: "Reader") -> set[Rulebook]:
        books = {Rulebook.of(owner) for owner, _ in reader.rows(VERSIONS, group=rule_id)}
        shared = [] if scope == "user" else reader.rows(VERSIONS, owner=TENANT)
        return books | {Rulebook.shared(v.rule.role_id) for _, v in shared if v.rule.id == rule_id}

    if len(books := await session.read(find)) == 1:
        return books.pop()
    if not books:
        raise HabitusError(f"no user, role or tenant has the rule {rule_id}")
    if all(book.scope == "user" for book in books):
        raise HabitusError(f"{len(books)} users have the rule {rule_id}: choose one with --user")
    choices = "--scope tenant, --role or --user"
    raise HabitusError(f"there are {len(books)} rules {rule_id}: choose one with {choices}")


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
