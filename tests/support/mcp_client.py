"""The SDK's own client, connected to habitus over either transport."""

from contextlib import asynccontextmanager

import httpx2
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

from tests.support.deployment import HABITUS

SEAT = {"user": "ada", "actor": "bot", "role": "buyer"}


class Model:
    """Calls tools as a model would."""

    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, /, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        return result.structured_content

    async def refused(self, tool, /, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, result.structured_content
        return result.content[0].text

    async def new_task(self):
        return (await self("check_out_memory"))["task_id"]


class User:
    """Fills in the client's forms. An answer of `...` closes one, and `None` declines it."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    async def __call__(self, context, form):
        self.asked.append(form)
        answer = self.answers.pop(0)
        if answer is ... or answer is None:
            return ElicitResult(action="cancel" if answer is ... else "decline")
        return ElicitResult(action="accept", content={"answer": answer})


@asynccontextmanager
async def connect(live, transport="http", seat=SEAT, *, user=None, mode="auto"):
    async with httpx2.AsyncClient(headers={"X-Tenant": live.tenant}, timeout=60) as http:
        if transport == "http":
            query = {f"{name}_id": value for name, value in seat.items()}
            url = httpx2.URL(f"{live.deployment.api_url}/mcp", params=query)
            streams = streamable_http_client(str(url), http_client=http)
        else:
            flags = [f"--{name}={value}" for name, value in {**seat, "tenant": live.tenant}.items()]
            command, *arguments = *HABITUS, "mcp", *flags
            environment = live.deployment.environment()
            streams = stdio_client(
                StdioServerParameters(command=command, args=arguments, env=environment)
            )
        async with Client(streams, elicitation_callback=user, mode=mode) as client:
            yield Model(client)
