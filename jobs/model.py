"""Asking a model through the `openai` SDK, and reading its answer however it is wrapped."""

import asyncio
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from pydantic import ValidationError

from habitus.jobs.briefing import INSTRUCTIONS
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError, Refusal
from habitus.schemas.nightly_settings import NightlySettings
from habitus.schemas.parsing import clean_text, parse_json
from habitus.schemas.playbook_bullets import Effect, Proposal

_MOST_PROPOSALS, _MOST_TOKENS = 1000, 4000
_OPENING = re.compile(r'\{\s*(?:["}]|$)|\[\s*\{')
_LISTS = ("proposals", "bullets", "operations")
_SECTION_OF = {
    "strategy": "retrieval_strategies",
    "rule": "context_engineering_rules",
    "mistake": "common_mistakes",
}


class ModelFailure(HabitusError):
    """The message quotes neither the reply nor the key."""


@dataclass(frozen=True, slots=True)
class Opinion:
    proposals: list[Proposal]
    verdicts: dict[str, bool]


async def consult(settings: NightlySettings, briefing: str) -> Opinion:
    completion = await _complete(settings, briefing)
    try:
        choice = completion.choices[0]
        refused, text = choice.message.refusal, choice.message.content
    except (AttributeError, IndexError, KeyError, TypeError):
        raise ModelFailure("the model's server did not answer with a chat completion") from None
    if choice.finish_reason == "length":
        raise ModelFailure("the model's reply was cut off at its token limit")
    if refused or choice.finish_reason == "content_filter":
        raise ModelFailure("the model refused to answer")
    return read_opinion(text if isinstance(text, str) else "")


def read_opinion(text: str) -> Opinion:
    """A faulty proposal is dropped alone. A broken document is not searched for whole parts."""
    text, at = clean_text(text.rpartition("</think>")[2]), 0
    while opening := _OPENING.search(text, at):
        try:
            at = json.JSONDecoder(strict=False).raw_decode(text, opening.start())[1]
            found = parse_json(text[opening.start() : at].encode(), max_depth=20)
        except (ValueError, RecursionError, Refusal):
            raise ModelFailure("the JSON in the model's reply is cut off or broken") from None
        document = {"proposals": found} if isinstance(found, list) else found
        if not document or not document.keys().isdisjoint((*_LISTS, "verdicts")):
            return _opinion(document)
    raise ModelFailure("the model's reply holds no JSON with proposals or verdicts")


async def _complete(settings: NightlySettings, briefing: str) -> Any:
    try:
        await asyncio.to_thread(import_module, "openai.resources.chat")  # slow to import
    except ImportError:
        raise ModelFailure("OPENAI_API_KEY is set, but `habitus[llm]` is not installed") from None
    import openai

    seconds, tries = settings.llm_timeout_seconds, settings.llm_retries + 1
    client = await asyncio.to_thread(
        openai.AsyncOpenAI,
        api_key=settings.openai_api_key.get_secret_value() if settings.openai_api_key else "",
        base_url=settings.openai_base_url,
        timeout=seconds,
        max_retries=settings.llm_retries,
    )
    try:
        # The SDK's time-out is for each read, which a server that trickles would never reach.
        async with client, asyncio.timeout(tries * (seconds + 10)):
            return await client.chat.completions.create(
                model=settings.llm_model,
                messages=[
                    {"role": "system", "content": INSTRUCTIONS},
                    {"role": "user", "content": briefing},
                ],
                max_completion_tokens=_MOST_TOKENS,
            )
    except (openai.APITimeoutError, TimeoutError):
        raise ModelFailure(f"the model timed out after {seconds:g} s") from None
    except openai.APIStatusError as error:
        hint = {401: " (check OPENAI_API_KEY)", 404: " (check HABITUS_LLM_MODEL)"}
        cause = {**hint, 429: " (rate limited)"}.get(error.status_code, "")
        raise ModelFailure(f"the model's server answered {error.status_code}{cause}") from None
    except openai.APIConnectionError:
        raise ModelFailure("the model's server cannot be reached") from None
    except (openai.OpenAIError, ValueError):
        raise ModelFailure("the model's server did not answer with a chat completion") from None


def _opinion(document: Json) -> Opinion:
    proposals = []
    for entry in [entry for name in _LISTS for entry in _objects(document, name)]:
        with suppress(ValidationError):
            proposals.append(_proposal(entry))
    verdicts = {
        str(entry.get("bulletId")): entry["tag"] == "helpful"
        for entry in _objects(document, "verdicts")
        if entry.get("tag") in ("helpful", "harmful")
    }
    # A small model may copy the dots of the example.
    proposals = [p for p in proposals if p.effect or any(map(str.isalnum, p.text))]
    return Opinion(proposals[:_MOST_PROPOSALS], verdicts)


def _objects(document: Json, name: str) -> list[Json]:
    found = document.get(name)
    return [entry for entry in found if isinstance(entry, dict)] if isinstance(found, list) else []


def _proposal(entry: Json) -> Proposal:
    """Models also answer in the playbook's own shape. An effect that is none leaves advice."""
    fields = {name: value for name, value in entry.items() if value not in (None, "")}
    for name in _SECTION_OF.keys() & fields.keys() if "text" not in fields else ():
        fields = {"section": _SECTION_OF[name], **fields, "text": fields[name]}
    effect, given = None, fields.get("effect")
    if isinstance(given, dict):
        with suppress(ValidationError):
            effect = Effect.model_validate({**given, "weight": 0})
    return Proposal.model_validate({**fields, "effect": effect})
