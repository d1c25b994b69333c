"""Short scenes of one user's work, mixed into a seeded stream. Together they use every feature.

What a scene causes depends on that user's own earlier events alone. Whatever it adds to a role is
a sum, so no count depends on how different users interleave.
"""

from collections import deque

PATHS = [("read", "pay"), ("read", "check", "pay"), ("read", "reject"), ("check", "read", "pay")]
LONG = 10**8  # seconds
RULES = {
    "limit": ("parallel_limit", "export", "limit", {"max_parallel": 2, "lease_seconds": LONG}),
    "cache": ("cache_result", "quote", "cache", {"ttl_seconds": 86_400}),
    "retry": ("auto_retry", "upload", "retry", {"max_attempts": 2}),
    "skip": ("conditional_skip", "survey", "skip", {}),
    "pause": ("rate_limit_pause", "read", "delay", {"delay_ms": 50}),
    "tell": ("notify_on_completion", "quote", "notify", {}),
}
EDITED = ("skip", "pause")
PROCEDURE = {
    "name": "tidy",
    "trigger_pattern": "tidy up",
    "workflow": {
        "steps": [
            {"step": 1, "action": "find_task", "capture_result": "task_id"},
            {"step": 2, "action": "delete_task", "use_captured": {"id": "step_1.task_id"}},
        ]
    },
}


class Scene:
    """Writes events with no `time`. Its `name` is new each time, and is also its first UOW's id."""

    def __init__(self, name, user, dice, tenant="default"):
        self.name, self.user, self.dice, self.tenant = name, user, dice, tenant
        self.role, self.events = f"role{dice.randrange(6)}", deque()

    def send(self, event_type, **fields):
        event_id = f"{self.name}.{len(self.events)}"
        envelope = {"id": event_id, "type": event_type, "tenant": self.tenant, "user_id": self.user}
        self.events.append(envelope | fields)
        return event_id

    def step(self, what, step, **fields):
        step = {"id": step} if isinstance(step, str) else step
        return self.send(f"step-{what}", step=step, **{"uow_id": self.name, **fields})

    def empty(self, step, **fields):
        return self.step("started", step, data={"mails": []}, expects=["mails"], **fields)

    def end(self, status="COMPLETED", **fields):
        self.send("uow-completed", status=status, **{"uow_id": self.name, **fields})

    def walk(self, path, status="COMPLETED", suffix="", **ending):
        run = {"uow_id": self.name + suffix, "role_id": self.role}
        for step in path:
            self.step("started", step, **run)
            self.step("completed", step, metrics={"tokens": 20}, **run)
        self.end(status, **run, **ending)

    def save(self, rule_id, priority=100):
        rule_type, pattern, action, params = RULES[rule_id]
        rule = {
            "id": rule_id,
            "rule_type": rule_type,
            "priority": priority,
            "trigger_condition": {"step_pattern": pattern},
            "action": {"type": action, "params": params},
        }
        self.send("rule-saved", rule=rule)


def settle_in(scene):
    for rule_id in RULES:
        scene.save(rule_id)
    scene.send("procedure-saved", procedure=PROCEDURE)
    scene.send("decision-made", request_id=scene.empty("inbox"), choice="continue")
    scene.end()


def routine(scene):
    path = scene.dice.choice(PATHS)
    scene.send("uow-checked-out", uow_id=scene.name, role_id=scene.role)
    scene.send("scratch-written", uow_id=scene.name, notes={"run": scene.name})
    scene.walk(path, attributes={"route": "-".join(path)})
    if scene.dice.random() < 0.2:  # only of a path that the user holds by now
        scene.walk(path, "FAILED", suffix="b")


def question(scene):
    scene.empty("inbox")  # waived by the learned rule
    choice = scene.dice.choice(["continue", "stop", "skip", "once"])
    step = f"folder-{scene.name}"
    asked = scene.empty(step)
    scene.empty(step, uow_id=f"{scene.name}b")
    scene.send("decision-made", request_id=asked, choice=choice, remember=False)
    scene.end()
    scene.end("CANCELLED", uow_id=f"{scene.name}b")


def approval(scene):
    asked = scene.step("started", {"id": "sign", "type": "human_approval"})
    scene.send("decision-made", request_id=asked, choice=scene.dice.choice(["approve", "reject"]))
    scene.step("started", "survey")
    scene.end()


def outage(scene):
    learned = {"id": "fetch", "plugin": "crm", "action": "get"}, "429"
    step, code = scene.dice.choice([learned, ("upload", "500")])
    scene.step("started", step)
    for _ in range(scene.dice.randint(1, 3)):
        scene.step("failed", step, error={"code": code})
    scene.step("completed", step)
    scene.end()


def crowd(scene):
    runs = [f"{scene.name}{letter}" for letter in "abc"]
    for run in runs:
        scene.step("started", "export", uow_id=run)
    for run in runs:
        scene.step("completed", "export", uow_id=run)
        scene.end(uow_id=run)


def quote(scene):
    item = scene.dice.choice([scene.name, "usual"])
    for run in (scene.name, f"{scene.name}b"):
        scene.step("started", "quote", uow_id=run, data={"item": item})
        scene.step("completed", "quote", uow_id=run, data={"price": 7}, metrics={"tokens": 900})
        scene.end(uow_id=run)


def procedure(scene):
    scene.send("utterance", uow_id=scene.name, text="tidy up")
    scene.step("completed", "step_1", data={"task_id": scene.name})
    scene.send("utterance", uow_id=scene.name, text="yes")
    scene.step(scene.dice.choice(["completed", "failed"]), "step_2", error={"code": "403"})
    scene.end()


def edit(scene):
    rule_id = scene.dice.choice(EDITED)
    if scene.dice.random() < 0.3:
        scene.send("rule-deleted", rule_id=rule_id)
    scene.save(rule_id, scene.dice.randrange(200))


def scandal(scene):
    """A path and what was learned from it go into quarantine, and may come out again."""
    first, second = ("open", scene.name), ("reopen", scene.name)
    key = f"path:{' > '.join(first)}"
    scene.walk(first)
    scene.walk(second, suffix="b", used_memory=[key])
    scene.send("result-flagged", uow_id=scene.name)
    if scene.dice.random() < 0.5:
        scene.send("memory-released", role_id=scene.role, key=key)


def abandoned(scene):
    """Only time clears these away: a slot, a question, an approval, a failure and a run."""
    scene.step("started", f"odd-{scene.name}", role_id=scene.role)
    scene.step("failed", {"id": "call", "plugin": scene.name, "action": "x"}, error={"code": "503"})
    scene.step("failed", f"odd-{scene.name}", error={"code": "418"})
    scene.empty(f"folder-{scene.name}")
    scene.step("started", {"id": "sign", "type": "human_approval"})
    scene.send("utterance", uow_id=f"{scene.name}b", text="tidy up")


def mistake(scene):
    """Each of these is refused whenever it comes."""
    scene.send("decision-made", request_id="never-asked", choice="stop")
    scene.send("rule-saved", rule={"rule_type": "no_such_type"})
    scene.send("uow-completed", status="COMPLETED")


USUAL = {
    routine: 30,
    question: 10,
    approval: 8,
    outage: 10,
    crowd: 8,
    quote: 8,
    procedure: 8,
    edit: 6,
    scandal: 3,
    abandoned: 4,
    mistake: 2,
}


class Cast:
    """Users who each play one scene at a time, all at once."""

    def __init__(self, users, dice, tenant="default", repertoire=USUAL):
        self.users, self._dice, self._tenant, self._repertoire = users, dice, tenant, repertoire
        self._playing, self._scenes = {}, 0

    def next_event(self):
        user = self._dice.choice(self.users)
        if not self._playing.get(user):
            (script,) = self._dice.choices(list(self._repertoire), self._repertoire.values())
            scene = self.scene(user)
            (script if user in self._playing else settle_in)(scene)
            self._playing[user] = scene.events
        return self._playing[user].popleft()

    def scene(self, user):
        self._scenes += 1
        return Scene(f"s{self._scenes}", user, self._dice, self._tenant)
