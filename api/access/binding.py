"""Where the server may listen."""

import asyncio
from ipaddress import ip_address

from habitus.drivers.connect import backend_for
from habitus.schemas.access import AccessSettings
from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import Settings, from_environment
from habitus.service.access.keys import standing


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def may_open(settings: Settings, access: AccessSettings) -> bool:
    """Whether, while there are no keys, the server asks for none."""
    return not access.require_keys and (is_loopback(settings.host) or settings.allow_open_bind)


def check_bind(settings: Settings) -> None:
    access = from_environment(AccessSettings)
    if access.require_keys or may_open(settings, access):
        return
    try:
        if asyncio.run(_has_keys(settings)):
            return
        cause = "there is no key"
    except HabitusError as error:
        cause = f"keys cannot be checked ({error})"
    raise HabitusError(
        f"HABITUS_HOST: {settings.host} is not loopback, and {cause}: run `habitus keys create`, "
        "or set HABITUS_ALLOW_OPEN_BIND=true if the network already keeps strangers out"
    )


async def _has_keys(settings: Settings) -> bool:
    async with backend_for(settings) as backend:
        return (await standing(backend.store.database))[0]
