"""The `openai` SDK against a server of the test's own, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pydantic import SecretStr

from habitus.engine.simulator import Simulator
from habitus.memory.recall import queries
from tests.support.recall_story import made_up_words

ANSWER = json.dumps({"proposals": [{"text": "Be brief"}]})
SILENCE = object()


def completion(content, finish_reason="stop", refusal=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}


class Handler(BaseHTTPRequestHandler):
    """Plays the server's `script`, and then its last line again. A number is a status."""

    def do_POST(self):
        server = self.server
        server.asked.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        line = server.script[min(len(server.asked), len(server.script)) - 1]
        if line is SILENCE:
            server.over.wait()
            return
        status, body = (line, {"error": {"message": "no"}}) if type(line) is int else (200, line)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def model(story):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.over = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        story.settings.openai_api_key = SecretStr("test-key")
        story.settings.openai_base_url = f"http://127.0.0.1:{server.server_port}/v1"
        story.say("hello")
        yield server
        server.over.set()
        server.shutdown()


@pytest.mark.parametrize(
    "text",
    [
        ANSWER,
        f"```json\n{ANSWER}\n```",
        f'Sure {{as asked}}, given {{"a": 1}}: {ANSWER} Hope that helps!',
        '[{"strategy": "Be brief"}, {"text": ""}, {"text": "..."}, 7]',
    ],
)
async def test_json_is_read_bare_fenced_or_in_prose(story, model, text):
    model.script = [completion(text)]
    await story.evolve()
    assert [(b["strategy"], b["origin"]) for b in story.bullets()] == [("Be brief", "model")]


async def test_a_rate_limit_that_passes_is_waited_out(story, model):
    model.script = [429, 429, completion(ANSWER)]
    assert (await story.evolve()).operations.added == 1
    assert len(model.asked) == 3


@pytest.mark.parametrize(
    ("line", "why"),
    [
        (429, "429 (rate limited)"),
        (401, "OPENAI_API_KEY"),
        (SILENCE, "timed out"),
        (completion(ANSWER, "length"), "cut off"),
        (completion('```json\n{"proposals": [{"text": "Be brief"}, {"te'), "cut off"),
        (completion(None, refusal="I cannot help"), "refused"),
        (completion("I cannot help with that."), "no JSON"),
        ({"choices": []}, "chat completion"),
        (b"<html>", "chat completion"),
    ],
)
async def test_a_bad_reply_changes_nothing_and_the_job_says_why(story, model, line, why):
    await story.teach(story.prompts_and_answers(8))
    model.script, story.settings.llm_retries = [line], 0
    story.settings.llm_timeout_seconds = 0.2 if line is SILENCE else 60
    reply = await story.evolve(force=False)
    assert (reply.status, reply.newVersion, story.bullets()) == ("failed", 0, [])
    assert why in reply.reason
    history = story.read(lambda reader: queries.history(reader, "ada", 1, 0))
    assert history["last_run"]["note"] == reply.reason
    story.settings.openai_api_key = None
    assert (await story.evolve(force=False)).newVersion == 1


async def test_a_replay_gives_the_same_playbook_and_calls_no_model(story, model):
    proposals = [{"text": f"Mention {word}"} for word in made_up_words(300)]
    model.script = [completion(json.dumps({"proposals": proposals}))]
    assert 0 < (await story.evolve()).operations.added < 300
    replay = Simulator()
    for event in story.events:
        replay.send(event)
    assert replay.read("default", lambda r: queries.playbook(r, "ada")) == story.playbook()
    assert len(model.asked) == 1


async def test_the_model_neither_sees_held_out_recalls_nor_overrules_them(story, model):
    lessons = story.prompts_and_answers(12)
    await story.teach(lessons)
    model.script = [completion("{}")]
    await story.evolve()
    searches = json.loads(model.asked[0]["messages"][1]["content"].splitlines()[0])["searches"]
    assert [q for q, _ in lessons if q not in str(searches)] == [lessons[n][0] for n in (1, 4, 9)]
    (proven,) = story.bullets("next")
    verdicts = [{"bulletId": proven["bulletId"], "tag": "harmful"}]
    model.script = [completion(json.dumps({"verdicts": verdicts}))]
    await story.evolve()
    assert story.bullets("next") == [proven]
