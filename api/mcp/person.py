"""Putting a question to the person behind the model, in a form that the client itself shows."""

from typing import Any

from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp.types import (
    CallToolRequestParams,
    ClientCapabilities,
    ElicitRequest,
    ElicitRequestFormParams,
    ElicitResult,
    InputRequiredResult,
)
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from habitus.schemas.envelope import Json


class InputRequired(Exception):
    """The client is to ask its user, and then repeat the call with the answer."""

    def __init__(self, result: InputRequiredResult) -> None:
        self.result = result


class Person:
    def __init__(self, context: ServerRequestContext[Any], params: CallToolRequestParams) -> None:
        self._context, self._answers = context, params.input_responses or {}

    async def ask(self, key: str, message: str, answer: Json) -> ElicitResult | None:
        """None if the client has no way to ask. `answer` is the schema of the form's one field.

        `key` names the question, so that an answer to one is never taken for the next one's.
        """
        session = self._context.session
        offered = (session.client_capabilities or ClientCapabilities()).elicitation
        # A client that names no mode has forms.
        if offered is None or (offered.form is None and offered.url is not None):
            return None
        form = {"type": "object", "properties": {"answer": answer}, "required": ["answer"]}
        if self._context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            try:
                return await session.elicit_form(message, form, self._context.request_id)
            except MCPError:
                return None
        if isinstance(given := self._answers.get(key), ElicitResult):
            return given
        params = ElicitRequestFormParams(message=message, requested_schema=form)
        raise InputRequired(InputRequiredResult(input_requests={key: ElicitRequest(params=params)}))
