"""The HTTP application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from importlib.metadata import version
from pkgutil import iter_modules

from fastapi import FastAPI

from habitus.api import problems, routes
from habitus.api.access.binding import may_open
from habitus.api.access.gate import Gate
from habitus.api.access.keyring import CONNECTIONS, Keyring
from habitus.api.access.rates import Rates
from habitus.api.access.upkeep import upkeep
from habitus.api.mcp import http as mcp
from habitus.api.metrics import Measure
from habitus.drivers.connect import backend_for
from habitus.schemas.access import AccessSettings
from habitus.schemas.envelope import Json
from habitus.schemas.settings import Settings, from_environment
from habitus.service import background
from habitus.service.guidance.workflows import Guide
from habitus.service.rule_feed import RuleFeed

_BUSIEST = "events"  # routes are tried in order


class _Described(FastAPI):
    def openapi(self) -> Json:
        """The gate is no route's dependency, so FastAPI does not know of keys."""
        document = super().openapi()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}, {}]
        return document


def create_app(settings: Settings) -> FastAPI:
    access, rates = from_environment(AccessSettings), Rates()
    backend = backend_for(settings)
    # A pool of its own, so that slow queries cannot hold up a revocation.
    database = backend.open_database(CONNECTIONS)
    keyring = Keyring(database, access, may_open=may_open(settings, access))

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with (
            backend as app.state.backend,
            upkeep(app.state.backend, keyring, rates),
            app.state.mcp.run(),
            background.without_workers(backend),
        ):
            yield
            app.state.rule_feed.close()

    # FastAPI's own documentation pages load scripts from the network.
    app = _Described(
        title="habitus",
        version=version("habitus"),
        description="With no API keys, the header `X-Tenant` names the tenant.",
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,  # a browser shortens `/rules/..` to the address of the user
        responses=problems.RESPONSES,
    )
    app.add_middleware(Gate, settings=settings, keyring=keyring, rates=rates)
    app.add_middleware(Measure)
    problems.add_handlers(app)
    app.state.keyring, app.state.mcp = keyring, mcp.create_transport()
    app.state.rule_feed = RuleFeed(backend)
    app.state.guide = Guide()
    for module in sorted(iter_modules(routes.__path__), key=lambda one: one.name != _BUSIEST):
        app.include_router(import_module(f"{routes.__name__}.{module.name}").router)
    app.include_router(mcp.router)
    return app
