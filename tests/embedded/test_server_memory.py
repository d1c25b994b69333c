"""The cycle collector runs seldom in a server, and stalls it for as long as there is garbage."""

import gc

import httpx
from starlette.requests import Request

from habitus.api.app import create_app
from habitus.schemas.settings import Settings


async def test_a_call_leaves_nothing_for_the_cycle_collector(tmp_path):
    app = create_app(Settings(database=tmp_path / "habitus.db"))
    event = {"type": "step-started", "user_id": "ada", "uow_id": "u", "step": {"id": "a"}}
    async with (
        app.router.lifespan_context(app),
        httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as http,
    ):
        gc.collect()
        gc.disable()
        try:
            for number in range(20):
                answer = await http.post("/v1/decide", json=event | {"id": f"e{number}"})
                assert answer.json()["verdict"] == "proceed"
            left = sum(type(one) is Request for one in gc.get_objects())
        finally:
            gc.enable()
    assert left < 10  # a task that the first call starts may keep that one
