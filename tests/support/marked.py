"""A person who has used every feature, among colleagues. All that is theirs bears a mark."""

from habitus.schemas.ids import derive
from tests.support.fuzzing import PROCEDURE
from tests.support.traced_story import spans_of

MARK = "zq7mark"
PERSON = f'{MARK}/Zoë "100%"'
COLLEAGUES = ("bo", "cy", "di", "ed")
POLICY = {"insight_retry_recoveries": 2, "insight_approvals": 2}


def live_a_life(story, user=PERSON, mark=MARK):
    """Some of it ends in the archive, and some is still open. Returns a step that waits."""
    own, buyer = {"user_id": user}, {"user_id": user, "role_id": "buyer"}
    story.end(f"{mark}-old", insights=[{"key": f"{mark} old", "value": mark}], **buyer)
    story.later(days=91)
    story.tick()

    story.rule("cache", "cache_result", {"step_pattern": "read"}, "cache", **own)
    for name in ("read", "read", "think", "think"):
        story.started(name, uow_id=f"{mark}-costly", data={"note": mark}, **own)
        story.completed(name, uow_id=f"{mark}-costly", data=mark, metrics={"tokens": 5000}, **own)
    story.rule(
        "one", "parallel_limit", {"step_pattern": "pay"}, "limit", {"max_parallel": 1}, **own
    )
    story.started("pay", **own)
    story.rule("loud", "escalate_on_failure", {"step_pattern": "crm*"}, "escalate", **own)
    for number in range(2):
        story.failed("db.get", "500", uow_id=f"{mark}-flaky{number}", **own)
        story.completed("db.get", uow_id=f"{mark}-flaky{number}", **own)
    story.failed("crm.put", "503", **own)
    story.failed("erp.get", "500", uow_id=f"{mark}-mended", **own)
    story.completed("erp.get", uow_id=f"{mark}-mended", **own)
    story.failed("erp.put", "500", **own)
    signing = {"id": "sign", "type": "human_approval", "bound_by": "sum"}
    story.answer(story.started(signing, data={"sum": 5}, **own), "approve")
    story.answer(story.empty("news.list", **buyer), "continue")
    regretted = story.answer(story.empty("spam.list", **buyer), "stop").one("rule-changed")
    story.send("rule-deleted", rule_id=regretted["rule"]["id"], **own)

    procedure = {**PROCEDURE, "name": f"tidy {len(user)}", "description": mark}
    story.send("procedure-saved", procedure=procedure, **own)
    story.send("procedure-published", procedure=procedure, **own)
    story.send("utterance", uow_id="talk", text=f'When I say "{mark}", tidy mail', **own)
    story.send("utterance", uow_id="talk", text=mark, **own)
    story.send("conversation-turn", conversation_id="c", role="user", text=f"{mark} dog", **own)
    _fill_the_index(story, user, mark)
    story.send("recall-served", query="dog", k=1, horizon=1, served=[], bullets=[], **own)
    bullet = {"section": "retrieval_strategies", "words": f"Prefer {mark}"}
    operations = [{"op": "ADD", "bullet": bullet}]
    story.send("playbook-evolved", base_version=0, operations=operations, **own)

    story.send("uow-checked-out", uow_id=f"{mark}-open", **buyer)
    story.send("scratch-written", uow_id=f"{mark}-open", notes={"a": mark}, **own)
    story.end(f"{mark}-a", insights=[{"key": f"{mark} tax", "value": mark}], **buyer)
    learned = [{"key": f"{mark} child", "value": mark}]
    story.end(f"{mark}-b", used_memory=[f"{mark} tax"], insights=learned, **buyer)
    story.end(f"{mark}-c", insights=[{"key": "bad", "value": mark}], **buyer)
    story.send("result-flagged", uow_id=f"{mark}-c", **own)
    return story.empty("inbox.wait", uow_id=f"{mark}-waits", **own)


def meet_the_gate(story, user=PERSON, mark=MARK):
    """They write shared rules and a pause, hold a shared slot, and wait. Returns the held steps."""
    own, shared = {"user_id": user}, {"user_id": user, "scope": "tenant"}
    one, hourly = {"max_parallel": 1}, {"calls": 1, "per_seconds": 3600}
    story.rule("guard", "protect_dependency", {"step_pattern": "vat_*"}, "protect", **shared)
    story.rule("alone", "parallel_limit", {"step_pattern": "ship"}, "limit", one, **shared)
    story.rule("slow", "rate_limit", {"step_pattern": "ship"}, "throttle", hourly, **own)
    story.send("dependency-paused", plugin="sms", **own)
    for _ in range(3):
        story.failed("tax.get", "503", **own)
    for _ in range(20):
        story.failed("vat.get", "500", **own)
    story.started("vat.get", uow_id=f"{mark}-probes", **own)
    story.started("ship", uow_id=f"{mark}-ships", **own)
    held = ("ship", "vat.get", "sms.send")
    return [story.started(step, uow_id=f"{mark}-held", **own) for step in held]


def meet_guards(story, user=PERSON, mark=MARK):
    """They wait for approval, and are an approver in each way, at each stage."""
    people = {"approvers": [user, "cy"], "show": ["to"]}
    later = {"approvers": ["cy"], "escalate_to": [user], "escalate_after_seconds": 60}
    story.rule("wire", "require_approval", {"step_pattern": "wire*"}, "ask", people, scope="tenant")
    story.rule("own", "require_approval", {"step_pattern": "wire2"}, "ask", later, user_id="bo")
    story.rule("gone", "require_approval", {"step_pattern": "old"}, "ask", people, user_id="bo")
    story.send("rule-deleted", rule_id="gone", user_id="bo")
    story.send("dependency-paused", plugin="wire")
    for step in ("wire1", "wire.held"):
        story.answer(story.started(step, user_id="bo"), "approve", decided_by=user, comment=mark)
    story.started("wire2", user_id="bo")
    story.started("wire1", user_id="bo", actor_id=user)
    for choice in ("approve", None):
        asked = story.started("wire1", uow_id=f"{mark}-wires", data={"to": mark}, user_id=user)
        if choice:
            story.answer(asked, choice, decided_by="cy")


def be_traced(story, user=PERSON):
    """A short trace and a long one, which have yet to settle."""
    for path in ("crm_get!503 crm_get erp_put", "crm_get " * 150):
        *calls, root = spans_of(story.now, path)
        trace = dict.fromkeys(("uow_id", "user_id"), f"trace{len(story.events)}")
        story.send("spans-observed", spans=[root], actor_id=user, **trace)
        story.send("spans-observed", spans=calls, **trace)


def _fill_the_index(story, user, mark):
    """Enough turns for a block of postings, and a vector."""
    for _ in range(63):
        said = story.send(
            "conversation-turn", conversation_id="c", role="user", text=mark, user_id=user
        )
    vector = {"place": 63, "digest": derive(said.id, mark), "vector": "fwAA"}
    model = {"model": "m", "dimensions": 3, "through": 64}
    story.send("memories-embedded", vectors=[vector], user_id=user, **model)


def work_with_colleagues(story, long_run=130):
    """Leaves the person's traces in rows that are not theirs."""
    for user in (*COLLEAGUES, PERSON):
        story.work(user, "check", "book")
        story.answer(story.empty(user_id=user, role_id="buyer"), "continue")
    story.send("procedure-published", user_id="bo", procedure=PROCEDURE)
    for user in ("cy", PERSON):
        story.send("procedure-voted", user_id=user, name="tidy", vote=1)
    story.send("procedure-voted", user_id="cy", name=f"tidy {len(PERSON)}", vote=1)

    helping = {"user_id": "bo", "actor_id": PERSON, "role_id": "clerk"}
    for name in ("file", "stamp"):
        story.started(name, uow_id="ended", **helping)
    story.end("ended", insights=[{"key": "desk", "value": MARK}], **helping)
    story.end("relied", used_memory=["desk"], **helping)
    story.send("uow-checked-out", uow_id="open", **helping)
    story.send("scratch-written", uow_id="open", notes={"by": MARK}, **helping)
    for name in ("open", "close"):
        story.started(name, uow_id="open", user_id="bo", role_id="clerk")
    for _ in range(long_run):
        story.started("file", uow_id="open", **helping)
