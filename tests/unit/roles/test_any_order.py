"""What must hold in any order of events, however late the messages between lanes are."""

import json
from collections import Counter
from functools import partial
from itertools import product
from random import Random

import pytest

from habitus.memory.roles import queries, ranking, records
from habitus.memory.roles.checkout import show_memory
from habitus.memory.roles.queries import explain
from habitus.memory.roles.records import ENTRIES, HOLDERS, PATTERNS, split_parent
from habitus.memory.rules.records import RULES
from habitus.memory.values import digest
from habitus.schemas.policy import Policy
from tests.support.lanes import Lanes, lane_of
from tests.support.memory_story import TEAM, MemoryEvents
from tests.support.story import Caused, Events

ROLES = ["buyer", "auditor"]
NEWCOMERS = ["new-1", "new-4", "cfo"]
RULE = "rule:list:mails"
VALUES = {"a": [1, 2], "b": [1, 2], "c": [1], "d": [1], "e": [1]}
PATHS = [("read", "pay"), ("read", "ask")]
ACTIONS = {"proceed": "continue", "stop": "stop"}


@pytest.fixture(autouse=True)
def small_leaves(monkeypatch):
    """So that these few entries have their order stored."""
    monkeypatch.setattr(ranking, "_LEAF", 2)


class World(MemoryEvents, Events):
    """People who act at random. It follows the outputs as a consumer would, and checks each."""

    def __init__(self, seed, *, forgiving):
        super().__init__()
        self.chance, self.forgiving = Random(seed), forgiving
        policy = Policy(
            promotion_actors=self.chance.choice([1, 2, 2, 3]),
            promotion_executions=4,
            promotion_needs_approval=seed % 4 == 0,
            page_size=self.chance.choice([1, 2, 500]),
        )
        self.lanes = Lanes(policy, self.chance, self.watch, self.read_mail)
        self.outputs, self.finished, self.rules, self.checked_out = [], [], [], []
        self.blueprint, self.condemned, self.hidden = {}, set(), set()

    def play(self, event, refusable):
        self.lanes.apply(event)
        while self.chance.random() < 0.55:
            self.lanes.deliver()
        return Caused(event, [])

    def run(self, steps):
        acts = {self.succeed: 20, self.learn_rule: 6, self.drop_rule: 1, self.look: 6}
        acts |= {self.fail: 2, self.flag_one: 0.5, self.govern: 3}
        if self.forgiving:
            acts |= {self.forgive: 5, self.wait: 2}
        for act in self.chance.choices(list(acts), list(acts.values()), k=steps):
            act(self.chance.choice(TEAM), self.chance.choice(ROLES))
        self.lanes.settle()

    def some_keys(self):
        return self.chance.sample([*VALUES, RULE], self.chance.choice([0, 1, 1, 2]))

    def succeed(self, user, role):
        key, taught = self.chance.choice(list(VALUES)), self.chance.choice([role, *ROLES])
        insight = {"key": key, "value": self.chance.choice(VALUES[key]), "role_id": taught}
        fields = {"insights": [insight], "used_memory": self.some_keys(), "role_id": role}
        if self.chance.random() < 0.3:
            self.checked_out.append((user, self.check_out(user, role_id=role).event, fields))
        if self.checked_out and self.chance.random() < 0.3:
            user, checkout, fields = self.checked_out.pop(0)
            ended = self.end(checkout["uow_id"], user_id=user, **fields)
        else:
            ended = self.work(user, *self.chance.choice([(), *PATHS]), **fields)
        (insight,) = fields["insights"]
        taught, key = insight["role_id"], insight["key"]
        self.finished.append((ended, (taught, key, digest(insight["value"]))))

    def fail(self, user, role):
        path, toxic = self.chance.choice(PATHS), self.chance.random() < 0.6
        used = self.chance.choice([None, self.some_keys()])
        self.work(user, *path, status="FAILED", remediation=toxic, used_memory=used, role_id=role)
        if toxic and used is None:
            self.condemned.add((role, "path:" + " > ".join(path), digest({"steps": path})))

    def flag_one(self, *_):
        if self.finished:
            ended, taught = self.chance.choice(self.finished)
            self.flag(ended)
            self.condemned.add(taught)

    def learn_rule(self, user, role):
        answer = {"step": {"id": "list"}, "field": "mails", "user_id": user, "role_id": role}
        self.send("decision-made", choice=self.chance.choice(["continue", "stop"]), **answer)

    def drop_rule(self, *_):
        if self.rules:
            self.send("rule-deleted", **self.chance.choice(self.rules))

    def look(self, user, role):
        self.check_out(self.chance.choice([user, "newcomer"]), role_id=role)

    def govern(self, user, role):
        kinds = ["memory-quarantined", "promotion-rejected", *["promotion-approved"] * 2]
        self.admin(self.chance.choice(kinds), self.chance.choice([*VALUES, RULE]), role)

    def forgive(self, user, role):
        key = self.chance.choice([*VALUES, RULE, "path:read > pay"])
        one = self.chance.choice([None, digest(1), digest(2)])
        self.release(key, role_id=role, digest=one)
        self.admin("memory-restored", key, role, actor_id=self.chance.choice([user, None]))

    def wait(self, *_):
        self.days_pass(self.chance.choice([10, 31, 60]))

    def watch(self, outputs):
        self.outputs += outputs
        for output in outputs:
            assert output["type"] != "dead-letter", output["detail"]
            if output["type"] == "memory-changed":
                self.follow(output)
            elif output["type"] == "rule-changed" and output["change"] == "created":
                self.rules.append({"user_id": output["user_id"], "rule_id": output["rule"]["id"]})
        for role in {changed["role_id"] for changed in Caused({}, outputs).changes("quarantined")}:
            self.look_at_once(role)

    def read_mail(self, mail):
        """A checkout's memory is settled when it leaves the role for the workflow."""
        if mail.kind == "AdviceWanted":
            wanted = json.loads(bytes(mail.body))
            for key, shown in wanted["memory"].items():
                self.must_be_healthy(wanted["role_id"], key, shown["value"])

    def look_at_once(self, role):
        """While later pages of the quarantine are still under way."""
        views = self.lanes.read(lambda r: [queries.memory(r, role, user) for user in TEAM])
        for key, shown in (item for view in views for item in view.items()):
            self.must_be_healthy(role, key, shown["value"])

    def follow(self, changed):
        role, key, value, change = (changed[name] for name in ("role_id", "key", "value", "change"))
        if change == "quarantined":
            self.hidden.add((role, key, digest(value)))
        elif change in ("harvested", "promoted", "restored"):
            self.must_be_healthy(role, key, value)
        if changed["context_type"] == "GLOBAL" and change in ("promoted", "restored"):
            assert self.blueprint.get((role, key)) != digest(value), "promoted twice"
            self.blueprint[role, key] = digest(value)
        elif changed["context_type"] == "GLOBAL" and change in ("archived", "purged", "withdrawn"):
            assert self.blueprint.pop((role, key)) == digest(value)

    def must_be_healthy(self, role, key, value):
        stored = self.lanes.read(lambda reader: reader.view(role).get(PATTERNS, digest(value), key))
        assert stored is None or not stored.is_toxic, "a quarantined pattern is in use"
        assert self.forgiving or (role, key, digest(value)) not in self.hidden

    def ask(self, events):
        """The outputs of some events, with no message left under way."""
        start = len(self.outputs)
        events()
        self.lanes.settle()
        return Caused({}, self.outputs[start:])

    def rows(self, table):
        return self.lanes.read(lambda reader: reader.rows(table))


def check_sums(world):
    entries = world.rows(ENTRIES)
    shared = {(role, e.key): e for role, e in entries if e.context_type == "GLOBAL"}
    assert {place: entry.digest for place, entry in shared.items()} == world.blueprint
    assert len(world.rows(HOLDERS)) == len(entries) - len(shared)
    for role, pattern in world.rows(PATTERNS):
        copies = [
            e for r, e in entries if (r, e.key, e.digest) == (role, pattern.key, pattern.digest)
        ]
        held = [entry for entry in copies if entry.context_type == "ACTOR"]
        assert copies or pattern.due is not None, "a pattern was left behind"
        assert pattern.holders == len(held)
        assert pattern.voters == sum(entry.votes > 0 for entry in held)
        assert pattern.votes == sum(entry.votes for entry in held)
        assert pattern.successes == sum(entry.successes for entry in held)
        assert pattern.failures >= sum(entry.failures for entry in held)
        for entry in copies:
            assert entry.is_toxic == pattern.is_toxic
            if entry.context_type == "GLOBAL":
                assert (entry.successes, entry.failures) == (pattern.successes, pattern.failures)


def check_views(world):
    """Against a plain sort of all the entries."""
    healthy = [(role, entry) for role, entry in world.rows(ENTRIES) if not entry.is_toxic]
    for role, actor, limit in product(ROLES, TEAM, (1, 50)):
        held = {e.key: e for who in ("", actor) for r, e in healthy if (r, e.group) == (role, who)}
        best = sorted(held.values(), key=lambda entry: (-entry.confidence_score, entry.key))
        view = world.lanes.read(partial(queries.memory, role_id=role, actor_id=actor, limit=limit))
        assert list(view.items()) == list(show_memory(best[:limit]).items())


def check_lineage_rows(world):
    links = [(role, parent) for role, p in world.rows(PATTERNS) for parent in p.parents]
    assert len(world.rows(records.CHILDREN)) == len(links)
    abroad = {(role, parent) for role, parent in links if split_parent(parent)[0] != role}
    assert len(world.rows(records.HEIRS)) == len(abroad)


def check_rules(world):
    """No toxic rule answers, on any lane, and a newcomer gets just what the blueprint has."""
    patterns = {(role, p.key, p.digest): p for role, p in world.rows(PATTERNS)}
    for role in ROLES:
        shared = patterns.get((role, RULE, world.blueprint.get((role, RULE))))
        wanted = shared.value["action"] if shared and not shared.is_toxic else None
        for user in NEWCOMERS:
            asked = world.ask(lambda: world.empty("list", user_id=user, role_id=role))  # noqa: B023
            assert ACTIONS.get(asked.one("rule-command")["verdict"]) == wanted
    for _, rule in world.rows(RULES):
        if rule.status == "active" and (use := rule.teaches):
            pattern = patterns.get((use.role_id, use.key, digest({"action": use.action})))
            assert pattern is None or not pattern.is_toxic, "a quarantined rule still answers"


def check_preview(world):
    world.ask(lambda: world.teach("ada", so_that_there_is_one=1))
    role, pattern = world.chance.choice(world.rows(PATTERNS))
    key, one = pattern.key, world.chance.choice([None, pattern.digest])
    told = world.lanes.read(lambda reader: explain(reader, role, key, one)).quarantine_would_take
    done = world.ask(lambda: world.admin("memory-quarantined", key, role, digest=one))
    assert Counter((e.role_id, e.context_id, e.key) for e in told.entries) == Counter(
        (c["role_id"], c["context_id"], c["key"]) for c in done.changes("quarantined")
    )
    disabled = done.of("rule-changed", change="disabled")
    assert {rule.rule_id for rule in told.rules} == {change["rule"]["id"] for change in disabled}


def test_the_roles_and_the_users_live_on_different_lanes():
    assert len({lane_of("role", role) for role in ROLES}) == 2
    assert len({lane_of("user", user) for user in NEWCOMERS}) == 3


@pytest.mark.parametrize("seed", range(24))
def test_with_releases_and_ticks_nothing_toxic_is_used_and_the_books_balance(seed):
    world = World(seed, forgiving=True)
    for _ in range(3):
        world.run(50)
        for check in (check_sums, check_views, check_lineage_rows, check_rules, check_preview):
            check(world)


@pytest.mark.parametrize("seed", range(100, 140))
def test_with_no_release_what_failed_stays_hidden_with_all_that_came_from_it(seed):
    world = World(seed, forgiving=False)
    world.run(60)
    patterns = world.rows(PATTERNS)
    toxic = {(role, p.key, p.digest) for role, p in patterns if p.is_toxic}
    assert world.condemned <= toxic
    for _, pattern in patterns:
        shown = {p: {(*split_parent(p), d) for d in pattern.shown[p]} for p in pattern.parents}
        spoiled = {parent for parent, values in shown.items() if values <= toxic}
        assert set(pattern.toxic_parents) == spoiled
        assert pattern.is_toxic == (pattern.blamed or bool(spoiled))
    world.ask(lambda: [world.check_out(user, role_id=role) for user in TEAM for role in ROLES])
    for check in (check_sums, check_rules, check_preview):
        check(world)


class SlowPost(World):
    """No message arrives until `ask` lets them all."""

    def play(self, event, refusable):
        self.lanes.apply(event)
        return Caused(event, [])


def test_a_rule_that_crosses_its_quarantine_comes_back_with_its_entry():
    world = SlowPost(1, forgiving=True)
    answer = {"step": {"id": "list"}, "field": "mails", "role_id": "buyer", "choice": "continue"}
    world.ask(lambda: world.send("decision-made", user_id="ben", **answer))
    world.admin("memory-quarantined", RULE, "buyer")
    crossed = world.ask(lambda: world.send("decision-made", user_id="ada", **answer))
    assert crossed.one("rule-changed", change="disabled", user_id="ada")
    assert crossed.one("memory-changed", context_id="ada")["change"] == "quarantined"
    check_sums(world)

    released = world.ask(lambda: world.release(RULE, role_id="buyer"))
    assert released.one("rule-changed", user_id="ada")["rule"]["status"] == "active"
    assert released.one("memory-changed", context_id="ada")["change"] == "released"
    check_sums(world)
