"""The HTTP application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from importlib.metadata import version
from pkgutil import iter_modules

from fastapi import FastAPI

from habitus.api import problems, routes
from habitus.api.gateway import Gateway
from habitus.api.guard import Guard
from habitus.api.mcp import http as mcp
from habitus.schemas.settings import Settings


def create_app(settings: Settings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with Gateway(settings) as app.state.gateway, app.state.mcp.run():
            yield

    # FastAPI's own documentation pages load scripts from the network.
    app = FastAPI(
        title="habitus",
        version=version("habitus"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,  # a browser shortens `/rules/..` to the address of the user
        responses=problems.RESPONSES,
    )
    app.add_middleware(Guard, settings=settings)
    problems.add_handlers(app)
    app.state.mcp = mcp.create_transport()
    app.include_router(mcp.router)
    for module in iter_modules(routes.__path__):
        app.include_router(import_module(f"{routes.__name__}.{module.name}").router)
    return app
