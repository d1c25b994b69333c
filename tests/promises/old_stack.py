"""A stack that the release ran, and whose worker was stopped with work in flight at every stage."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.promises.workload import Tenant, addresses, furnish, read
from tests.support.clients import free_port
from tests.support.deployment import eventually
from tests.support.keys import caller, signed_in
from tests.support.maintenance import ends, lose_the_database, settled

# How far the events of the user of each name have come.
STAGES = ["with-the-role", "between-lanes", "committed", "unread"]
LESSON = "rule:inbox_list:mails"
_OUTBOX_ITEMS = [b"Send", b"Forward", b"Refuse", b"Acknowledge"]

KEYS = {
    "kept": "--scope admin --tenant kept",
    "busy": "--scope admin --tenant busy",
    "engine": "--scope engine --tenant kept --name billing --expires 90d",
    "user": "--scope user --tenant kept --user ada --actor bot",
    "metrics": "--scope metrics",
    "revoked": "--scope admin --tenant busy",
    "erased": "--scope user --tenant kept --user erin",
}
LISTINGS = [
    "keys list",
    "limits list",
    "audit -u ada",
    "dead-letters list",
    "rules list -u ada",
    "rules show small -u ada",
    "rules history small -u ada",
    "rules impact -u ada",
    "rules insights -u ada",
    "decisions list",
    "explain explained -u ada",
    "memory roles",
    "memory show buyer --actor ada",
    "memory patterns buyer --status quarantined",
    "memory explain buyer tax",
    "memory archive buyer",
    "procedures list -u ada",
    "procedures runs -u upgraded",
    "procedures search tidy",
    "playbook show ada",
    "playbook history ada",
]
EXPORTS = [
    f"{what} export -u ada{form}" for what in ("rules", "procedures") for form in ("", " --json")
]

_RUN_EACH = """
import contextlib, io, json, shlex, sys
from habitus.cli.main import run

printed = []
for command in sys.argv[1:]:
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), write_through=True)) as out:
        assert run(shlex.split(command)) == 0, command
    printed.append(out.buffer.getvalue().decode())
print(json.dumps(printed))
"""
_COPY_WHAT_IS_MARKED = [
    "CREATE TABLE marked (LIKE outbox)",
    "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS "
    "$$ BEGIN INSERT INTO marked SELECT OLD.*; RETURN NULL; END $$",
    "CREATE TRIGGER keep AFTER DELETE ON outbox FOR EACH ROW EXECUTE FUNCTION keep()",
]
_LOSE_THE_MARKS = [
    "DROP FUNCTION keep CASCADE",
    "INSERT INTO outbox SELECT * FROM marked",
    "DROP TABLE marked",
]


def published_by(server, worker_port, keys):
    """All that a server and a worker say of their own surface."""
    with caller(server.url, keys["kept"]) as http, caller(f"http://127.0.0.1:{worker_port}") as own:
        listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        accept = {"Accept": "application/json, text/event-stream"}
        return {
            "openapi": http.get("/openapi.json").json(),
            "asyncapi": http.get("/asyncapi.json").json(),
            "tools": http.post("/mcp", json=listing, headers=accept).json()["result"]["tools"],
            "metrics": http.get("/metrics").text + own.get("/metrics").text,
        }


class OldStack:
    """The tenant `kept` is left alone once it is furnished. All later work is that of `busy`."""

    def __init__(self, deployment, release):
        self.deployment, self.release = deployment, release
        self.backup = deployment.folder / "release.backup"
        self._install()
        self.kept, self.busy = (
            Tenant(name, caller(self.server.url, self.keys[name])) for name in ("kept", "busy")
        )
        furnish(self.kept, release)
        furnish(self.busy, release)
        self.kept.http.put("/v1/shadow-mode", json={"enabled": True}).raise_for_status()
        self.console = signed_in(self.server.url, self.keys["user"])
        self._prepare_stages()
        settled(deployment)

        self.surface = published_by(self.server, self._worker_port, self.keys)
        self.addresses = addresses(self.kept, self.surface["openapi"])
        self.reads = read(self.kept.http, self.addresses)
        self._stop_with_work_in_flight()
        commands = [f"{listing} --json" for listing in LISTINGS] + EXPORTS
        _, *printed, _ = self._commands(self._revoking, *commands, f"backup '{self.backup}'")
        self.printed = dict(zip(LISTINGS + EXPORTS, printed, strict=True))

    def _commands(self, *commands):
        """They share a process, which spares its imports. Returns what each printed."""
        variables = self.deployment.environment(HABITUS_TENANT="kept")
        return json.loads(self.release.run("-P", "-c", _RUN_EACH, *commands, **variables).stdout)

    def _install(self):
        deployment = self.deployment
        lose_the_database(deployment)  # today's `migrate` made those tables, and those topics
        deployment.settings.topic_prefix += "old."
        creating = [f"keys create --json {options}" for options in KEYS.values()]
        limit = "limits set --tenant kept --rate 50000 --request-bytes 500000"
        _, _, *made = self._commands("migrate", limit, *creating)
        made = dict(zip(KEYS, map(json.loads, made), strict=True))
        self.keys = {name: one["key"] for name, one in made.items()}
        self._revoking = f"keys revoke {made['revoked']['id']}"

        self._worker_port, ready = free_port(), deployment.folder / "ready"
        variables = {
            "STALLS": str(deployment.folder),
            "HABITUS_WORKER_PORT": str(self._worker_port),
        }
        stalling = Path(__file__).with_name("stalling_worker.py")
        self._worker = subprocess.Popen(
            [sys.executable, "-P", stalling, "worker", "--ready-file", ready],
            env=deployment.environment(**variables, **self.release.variables),
        )
        deployment.processes.append(self._worker)
        self.server = deployment.start_api(HABITUS_WAIT_SECONDS="200", **self.release.variables)
        eventually(ready.exists)

    def _prepare_stages(self):
        busy = self.busy
        for user in STAGES:
            busy.skip(user, "no-surveys", "survey")
            asked = busy.empty(user_id=user, role_id=user)
            busy.answer(asked, "continue")
            busy.skip(user, "deleted", "audit").event["id"] = f"{user}-saves"
            busy.send("rule-deleted", user_id=user, rule_id="deleted")
            busy.started("survey", user_id=user, id=f"{user}-answered")
        for user in ("served", "cached"):
            busy.skip(user, "no-surveys", "survey")
            busy.publish()
            busy.decide(user, "survey", f"{user}-earlier")  # Redis has the rules

    def _publish_stage(self, user):
        """An answer, a refusal, changes to rules, a lesson, a quarantine and two repeats."""
        busy = self.busy
        busy.started("survey", user_id=user, id=f"{user}-surveys")
        busy.send("decision-made", user_id=user, id=f"{user}-errs", request_id="no", choice="stop")
        for priority in (1, 2):
            busy.skip(user, "edited", "poll", priority=priority)
        busy.work(user, "pack", "ship", role_id="packer")
        busy.admin("memory-quarantined", LESSON, role_id=user)  # forwarded, and then sent back
        busy.events += [e for e in busy.events if e["id"] in (f"{user}-saves", f"{user}-answered")]
        busy.publish(wait=False)

    def _stop_with_work_in_flight(self):
        deployment, (with_the_role, between_lanes, committed, unread) = self.deployment, STAGES

        self._stall("role lanes send nothing")
        self._publish_stage(with_the_role)
        self._until_read("user")
        self._until_sent()
        self._until_read("role")

        self._stall("role lanes read nothing")
        for statement in _COPY_WHAT_IS_MARKED:
            deployment.sql(statement)
        self._publish_stage(between_lanes)
        self._until_read("user")
        self._until_sent()

        self._stall("user lanes send nothing")
        self.busy.skip("cached", "no-polls", "poll")
        self._publish_stage(committed)
        awaited = self.busy.started("survey", user_id="served", id="awaited")
        self.busy.http.timeout = 200  # it is answered only after the upgrade
        self.waiting = ThreadPoolExecutor(1).submit(self.busy.publish)
        eventually(lambda: awaited.id.encode() in self._outbox("user"))
        self._until_read("user")

        self._worker.terminate()  # it leaves the group, which spares its successor a time-out
        assert self._worker.wait(30) == 0
        for statement in _LOSE_THE_MARKS:  # what is between lanes will be sent a second time
            deployment.sql(statement)
        self._publish_stage(unread)
        # The server answers from a rule that is about to go, and the worker must stand by that.
        self.busy.send("rule-deleted", user_id="served", rule_id="no-surveys")
        self.busy.publish(wait=False)
        self.served = self.busy.decide("served", "survey", "served")

        assert all(kind in self._outbox("user") for kind in _OUTBOX_ITEMS)
        assert b"to-users" in self._outbox("role")
        assert self._is_behind("user") and self._is_behind("role")

    def _stall(self, name):
        (self.deployment.folder / name).touch()

    def _outbox(self, side):
        rows = self.deployment.sql("SELECT payload FROM outbox WHERE lane ^@ $1", side)
        return b"".join(payload for (payload,) in rows)

    def _is_behind(self, side):
        rows = self.deployment.sql(
            "SELECT topic, split_part(lane, '/', 2)::int, at::int "
            "FROM lanes, jsonb_each(offsets) AS o (topic, at)"
        )
        read = {(topic, partition): at for topic, partition, at in rows}
        return any(
            read.get(place) != end
            for place, end in ends(self.deployment).items()
            if place[0].endswith("to-roles") == (side == "role")
        )

    def _until_read(self, side):
        eventually(lambda: not self._is_behind(side))

    def _until_sent(self):
        eventually(lambda: not self._outbox("user"))
