"""Who is acting, and the settings of access control."""

import getpass
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from habitus.schemas.errors import HabitusError
from habitus.schemas.parsing import clean_text
from habitus.schemas.settings import FromEnvironment

KeyScope = Literal["engine", "user", "admin", "metrics"]
Via = Literal["http", "console", "mcp", "cli"]
REVOCATION_SECONDS = 3  # for a server that can reach Postgres
LEAST_REQUEST_BYTES, MOST_REQUEST_BYTES = 1024, 16 << 20
LEAST_RATE, MOST_RATE = 0.001, 10**9


def checked_rate(rate: float) -> float:
    if rate != 0 and not LEAST_RATE <= rate <= MOST_RATE:
        raise ValueError(f"must be 0, for no limit, or from {LEAST_RATE} to {MOST_RATE}")
    return rate


class AccessSettings(FromEnvironment):
    require_keys: bool = False
    key_grace_seconds: Annotated[float, Field(ge=REVOCATION_SECONDS, le=86_400)] = 60
    console_session_hours: Annotated[float, Field(gt=0, le=8760)] = 12
    rate_limit: Annotated[float, AfterValidator(checked_rate)] = 0
    rate_burst: Annotated[int, Field(ge=1, le=MOST_RATE)] | None = None
    wrong_key_rate: Annotated[float, Field(ge=1, le=MOST_RATE)] = 20
    max_request_bytes: Annotated[int, Field(ge=LEAST_REQUEST_BYTES, le=MOST_REQUEST_BYTES)] = (
        MOST_REQUEST_BYTES
    )
    audit_days: Annotated[float, Field(gt=0, le=100_000)] = 365


class Unauthenticated(HabitusError):
    """There is no key, or it is no good."""


class Forbidden(HabitusError):
    """The key is good, and does not reach this far. The same call will never work."""


@dataclass(frozen=True, slots=True)
class Principal:
    """`name` is what the audit trail shows. Only a key has a `tenant`, which it cannot leave."""

    name: str
    scope: KeyScope = "admin"
    via: Via = "http"
    tenant: str | None = None
    user_id: str | None = None
    actors: tuple[str, ...] = ()
    relays_answers: bool = False

    def check_tenant(self, tenant: str | None, field: str) -> None:
        if self.tenant is not None and tenant != self.tenant:
            raise Forbidden(f"{field}: this key is for the tenant {self.tenant}")

    def check_user(self, user_id: str | None, field: str = "user_id") -> None:
        if self.scope == "user" and user_id != self.user_id:
            raise Forbidden(f"{field}: this key is for the user {self.user_id}")

    def check_decider(self, person: str, user_id: str | None) -> None:
        """`person` is named as the one who answers a question of `user_id`."""
        if self.scope == "user" and person != self.user_id:
            raise Forbidden(f"decided_by: this key decides only as {self.user_id}")
        if self.scope == "engine" and not (self.relays_answers or (person and person == user_id)):
            raise Forbidden(
                "decided_by: only a key made with --relays-answers may answer for another person"
            )

    def check_actors(self, actor_ids: Iterable[str | None]) -> None:
        """Free to name any, one user could be the five actors that promote a pattern."""
        if self.scope == "user" and not {*actor_ids} <= {None, self.user_id, *self.actors}:
            allowed = ", ".join([str(self.user_id), *self.actors])
            raise Forbidden(f"actor_id: this key acts only as {allowed}")


def local_principal(via: Via = "cli") -> Principal:
    """Whoever runs a command. They hold the services' own credentials, so nothing is withheld."""
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        name = str(os.getuid())
    return Principal(f"os:{clean_text(name)}", via=via)
