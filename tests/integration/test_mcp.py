"""The SDK's own client does whole tasks with the tools."""

import time

import pytest
from mcp import MCPError

from tests.support.fuzzing import PROCEDURE
from tests.support.gate import limit, rate
from tests.support.mcp_client import User, connect

MATCHES = {"matches": [{"id": 7, "title": "Old draft"}, {"id": 8, "title": "Older draft"}]}


@pytest.mark.parametrize(("transport", "mode"), [("http", "legacy"), ("stdio", "auto")])
async def test_a_model_does_a_task_and_finds_its_lessons_the_next_time(live, transport, mode):
    live.rule("again", "auto_retry", {"error_pattern": "502"}, "retry", {"backoff_ms": 50})
    said = live.send("conversation-turn", conversation_id="c", role="user", text="Acme is in Oslo")
    live.send("conversation-turn", conversation_id="c", role="user", text="I like tea")
    async with connect(live, transport, mode=mode) as model:
        begun = await model("check_out_memory")
        assert begun["memory"] == {}
        task = {"task_id": begun["task_id"]}

        found = await model("recall", query="Where is Acme?", k=1)
        assert [memory["text"] for memory in found["memories"]] == ["Acme is in Oslo"]
        await model("report_recall", recall_id=found["recall_id"], used=[said.id])

        assert (await model("decide", **task, step_id="quote"))["verdict"] == "proceed"
        failed = await model("report_step", **task, step_id="quote", error={"code": 502})
        assert (failed["verdict"], failed["delay_ms"], failed["rule_id"]) == ("retry", 50, "again")
        await model("decide", **task, step_id="quote")
        await model("report_step", **task, step_id="quote", data={"total": 70})

        asked = await model("decide", **task, step_id="pay", needs_approval=True)
        waiting = await model("await_verdict", **task, ticket=asked["ticket"], seconds=0)
        assert (asked["verdict"], waiting["verdict"]) == ("ask", "wait")
        live.send("decision-made", request_id=asked["params"]["request_id"], choice="approve")
        answered = await model("await_verdict", **task, ticket=waiting["ticket"])
        assert (answered["verdict"], answered.get("ticket")) == ("approve", None)

        insights = [{"key": "city", "value": "Oslo"}, {"key": "discount", "value": None}]
        ended = await model("report_outcome", **task, status="COMPLETED", insights=insights)
        assert {change["change"] for change in ended["changes"]} == {"harvested"}
        memory = (await model("check_out_memory"))["memory"]
    assert {key: entry["value"] for key, entry in memory.items()} == {
        "path:quote > pay=approve": {"steps": ["quote", "pay=approve"]},
        "city": "Oslo",
        "discount": None,
    }
    assert live.http.get("/v1/roles/buyer/memory?actor_id=bot").json()["memory"] == memory


@pytest.mark.parametrize(("transport", "mode"), [("http", "auto"), ("stdio", "legacy")])
async def test_a_model_hosts_a_procedure_and_the_user_chooses_in_a_form(live, transport, mode):
    live.send("procedure-saved", procedure=PROCEDURE)
    user = User(..., "2")
    async with connect(live, transport, user=user, mode=mode) as model:
        assert [one["name"] for one in (await model("list_procedures"))["items"]] == ["tidy"]
        call = await model("run_procedure", text="Please tidy drafts")
        assert (call["action"], call["arguments"]) == ("search_tasks", {"query": "drafts"})
        task = {"task_id": call["task_id"]}
        reported = await model("report_step", **task, step_id=call["step_id"], data=MATCHES)
        assert reported["procedure"]["status"] == "confirm"

        assert (await model("continue_procedure", **task))["status"] == "confirm"
        call = await model("continue_procedure", **task)
        assert (call["action"], call["arguments"]) == ("delete_task", {"task_id": 8})
        reported = await model("report_step", **task, step_id=call["step_id"])
        assert reported["procedure"]["status"] == "done"
        assert (await model("continue_procedure", **task))["status"] == "ended"
    options = user.asked[0].requested_schema["properties"]["answer"]["oneOf"]
    assert [option["title"] for option in options] == ["Old draft", "Older draft"]


@pytest.mark.parametrize(
    ("answer", "status"), [(True, "call"), (False, "cancelled"), (None, "cancelled")]
)
async def test_the_user_gives_a_missing_value_and_then_says_yes_or_no(live, answer, status):
    steps = [{"action": "delete_folder", "required": ["folder"]}]
    procedure = {"name": "wipe", "trigger_pattern": "wipe", "workflow": {"steps": steps}}
    live.send("procedure-saved", procedure=procedure)
    async with connect(live, user=User("tmp", answer)) as model:
        asked = await model("run_procedure", text="wipe")
        assert (asked["status"], asked["missing"]) == ("ask", "folder")
        confirming = await model("continue_procedure", task_id=asked["task_id"])
        assert confirming["status"] == "confirm" and "tmp" in confirming["message"]
        assert (await model("continue_procedure", task_id=asked["task_id"]))["status"] == status


@pytest.mark.parametrize("transport", ["http", "stdio"])
async def test_with_no_user_the_tools_are_listed_and_say_what_is_missing(live, transport):
    async with connect(live, transport, {}) as model:
        tools = (await model.client.list_tools()).tools
        assert len(tools) == 10 and all(tool.description and tool.output_schema for tool in tools)
        assert "user" in await model.refused("check_out_memory")


async def test_a_mistake_gets_an_error_that_the_model_can_act_on(live):
    async with connect(live, seat={"user": "ada"}) as model:
        task = {"task_id": await model.new_task()}
        assert "step_id: Field required" in await model.refused("decide", **task)
        assert "bytes" in await model.refused("decide", **task, step_id="a", data="x" * 2**20)
        assert "recall_id" in await model.refused("report_recall", recall_id="none", used=[])
        assert (await model("run_procedure", text="sing \x00"))["status"] == "no_match"
        await model("report_outcome", **task, status="cancelled")
        assert "ended CANCELLED" in await model.refused("decide", **task, step_id="a")
        assert "ended" in await model.refused("report_outcome", **task, status="COMPLETED")
        with pytest.raises(MCPError, match="no tool 'save_rule'"):
            await model("save_rule")


def test_a_page_on_another_site_cannot_reach_the_tools(live):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert live.http.post("/mcp", json=ping).json() == {"jsonrpc": "2.0", "id": 1, "result": {}}
    for header in ({"Origin": "https://elsewhere.example"}, {"Host": "elsewhere.example"}):
        assert live.http.post("/mcp", json=ping, headers=header).status_code == 403


async def test_the_server_keeps_a_held_steps_turn_and_its_moment_for_the_model(live):
    async def settled(answer):
        while "ticket" in answer:
            answer = await model("await_verdict", **task, ticket=answer["ticket"])
        return answer["verdict"], answer.get("delay_ms", 0)

    live.send("rule-saved", rule=limit())
    live.send("rule-saved", rule=rate("crm_*", seconds=3))
    live.send("rule-saved", rule=rate("erp_*", seconds=1000, scope="user"))
    async with connect(live) as model:
        task = {"task_id": await model.new_task()}
        mail, crm, erp = ({**task, "plugin": p, "action": "get"} for p in ("mail", "crm", "erp"))
        assert await settled(await model("decide", **mail, step_id="a")) == ("proceed", 0)
        twin = await model("decide", **mail, step_id="a")
        await model("report_step", **mail, step_id="a")
        assert twin["verdict"] == "wait" and await settled(twin) == ("proceed", 0)

        began = time.time()
        for step_id in "bc":
            assert await settled(await model("decide", **crm, step_id=step_id)) == ("proceed", 0)
        assert time.time() - began >= 3

        await model("decide", **erp, step_id="d")
        far = await model("decide", **erp, step_id="e")
        again = await model("await_verdict", **task, ticket=far["ticket"], seconds=0)
        assert (far["verdict"], again["verdict"], again["ticket"]) == (
            "wait",
            "wait",
            far["ticket"],
        )
        assert 900_000 < again["delay_ms"] <= far["delay_ms"]
