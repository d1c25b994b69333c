"""`habitus keys`."""

import re
from datetime import datetime
from typing import Annotated

import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import show, table
from habitus.cli.printing import print_json, say
from habitus.cli.rules.options import checked_user
from habitus.schemas.access import REVOCATION_SECONDS, KeyScope
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.schemas.times import parse_time, to_datetime
from habitus.service.access import audit, keys
from habitus.service.access.keys import Key
from habitus.service.explain import parse_since
from habitus.service.rules import now
from habitus.service.session import Session

app = typer.Typer(name="keys", help="Create, list and revoke API keys.")

_SOON = f"within {REVOCATION_SECONDS} seconds"


@app.command()
def create(
    scope: Annotated[KeyScope, typer.Option(help="What the key may do.")],
    user: Annotated[
        str | None, typer.Option("--user", "-u", callback=checked_user, help="For the scope user.")
    ] = None,
    actor: Annotated[
        list[str] | None, typer.Option(help="A further actor that the user may be. Repeatable.")
    ] = None,
    relays_answers: Annotated[
        bool, typer.Option("--relays-answers", help="Let an engine's key say who decided.")
    ] = False,
    name: Annotated[
        str | None, typer.Option(callback=checked_user, help="What or whom it is for.")
    ] = None,
    expires: Annotated[
        str | None, typer.Option(help="A span, such as 90d, or a time. Default: never.")
    ] = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Print a new key, once. From the first key on, every request needs one."""
    if scope == "user" and user is None:
        raise HabitusError("--user: needed for the scope user")
    if scope != "user" and (user or actor):
        raise HabitusError(f"--{'user' if user else 'actor'}: only for the scope user")
    if relays_answers and scope != "engine":
        raise HabitusError("--relays-answers: only for the scope engine")
    target = f"scope={scope}{' relays_answers=true' * relays_answers}"
    actors, expires_at = [_actor(one) for one in actor or ()], _expiry(expires)

    async def work(session: Session) -> tuple[bool, Key, str]:
        database, key_id = session.backend.store.database, keys.new_id()
        had_keys, _ = await keys.standing(database)
        async with session.audited("key-created", f"key:{key_id} {target}", user):
            key, secret = await keys.create_key(
                database,
                key_id,
                session.tenant,
                scope,
                user_id=user,
                actors=actors,
                name=name or "",
                expires_at=expires_at,
                relays_answers=relays_answers,
            )
        return had_keys, key, secret

    had_keys, key, secret = connected(tenant, work)
    if as_json:
        print_json({"key": secret, **_shown(key)})
    else:
        print(secret)
    say(f"Created {key.id}. Keep the key now: it cannot be shown again.")
    if not had_keys:
        say(f"It is the first: {_SOON}, every request to the server needs a key.")


@app.command("list")
def list_keys(
    tenant: Annotated[str | None, typer.Option(callback=checked_user, help="Default: all.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the keys, revoked and expired ones too."""
    found = connected("default", lambda s: keys.list_keys(s.backend.store.database, tenant))
    if as_json:
        print_json([_shown(key) for key in found])
    elif found:
        header = ("ID", "TENANT", "SCOPE", "USER", "STATUS", "CREATED", "EXPIRES", "NAME")
        show(table(header, map(_row, found)))
    else:
        say("None.")


@app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="As listed, or the whole key.")],
) -> None:
    """End a key and its console sessions, for good."""
    wanted = keys.id_in(key_id.strip()) or key_id.removeprefix("key:")
    if not re.fullmatch("[0-9a-f]{12}", wanted):  # it may be a mistyped secret: never repeat it
        raise HabitusError("ID: give the 12 characters that `habitus keys list` shows")

    async def work(session: Session) -> Key:
        database = session.backend.store.database
        if (key := await keys.find_key(database, wanted)) is None:
            raise HabitusError(f"there is no key {wanted}")
        if key.revoked_at is None:
            entry = audit.Entry(key.tenant, "key-revoked", f"key:{key.id}", key.user_id)
            async with audit.audited(database, session.who, [entry]):
                await keys.revoke_key(database, key.id)
        return key

    key = connected("default", work)
    print(
        f"{key.id} was revoked already." if key.revoked_at else f"{key.id} stops working {_SOON}."
    )


@app.command()
def purge() -> None:
    """Forget all keys, once none is active. A server on loopback then restarts with no keys."""

    async def work(session: Session) -> None:
        database = session.backend.store.database
        async with audit.audited(database, session.who, [audit.Entry("", "keys-purged")]):
            await keys.purge_keys(database)

    connected("default", work)
    print("There are no keys. A server that is running keeps asking for one until it restarts.")


def _actor(name: str) -> str:
    if not 1 <= len(name) <= 255:
        raise HabitusError("--actor: must have 1 to 255 characters")
    return str(checked_user(name))


def _expiry(text: str | None) -> datetime | None:
    if text is None:
        return None
    present = now()
    try:
        is_span = text.strip()[-1:].lower() in "smhdw"
        time = parse_time(present - parse_since(text, 0) if is_span else text)
    except (HabitusError, ValueError):
        time = present
    if time <= present:
        raise HabitusError("--expires: give a span, such as 12h or 90d, or a time in the future")
    return to_datetime(time)


def _shown(key: Key) -> Json:
    names = ("id", "tenant", "scope", "user_id", "actors", "relays_answers", "name", "status")
    times = {name: getattr(key, name) for name in ("created_at", "expires_at", "revoked_at")}
    return {name: getattr(key, name) for name in names} | {
        name: moment and audit.show_moment(moment) for name, moment in times.items()
    }


def _row(key: Key) -> tuple[str, ...]:
    user = (key.user_id or "") + "".join(f" +{actor}" for actor in key.actors)
    created, expires = (
        audit.show_moment(moment)[:16] if moment else "never"
        for moment in (key.created_at, key.expires_at)
    )
    scope = key.scope + " +relays" * key.relays_answers
    return key.id, key.tenant, scope, user, key.status, created, expires, key.name
