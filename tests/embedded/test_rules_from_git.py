"""`habitus rules plan` and `apply`, and the commands on shared rules, against a file."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
import typer
import yaml

from habitus.cli.main import run
from habitus.service.session import Session
from tests.support.file_commands import File
from tests.support.rules import on_step, written
from tests.support.story import Caused, Events

TEAM = Path(__file__).parents[2] / "examples" / "rules" / "team"


def guard(rule_id, pattern="pay", **fields):
    rule = written(rule_id, "conditional_skip", on_step(pattern), "stop")
    return rule | {"scope": "tenant", "enforced": True} | fields


def own(rule_id, **fields):
    return written(rule_id, "conditional_skip", on_step("pay"), "skip") | fields


class Team(Events):
    """A folder, the commands, and an engine that has the same file open."""

    def __init__(self, file, capfd):
        super().__init__()
        self.file, self.folder, self._capfd = file, file.folder / "rules", capfd
        self.now = datetime.now(UTC)
        self.folder.mkdir()

    def play(self, event, refusable):
        return Caused(event, self.file.send(event))

    def write(self, *rules):
        (self.folder / "rules.yaml").write_text(yaml.safe_dump(list(rules), sort_keys=False))

    def rules(self, *arguments, status=0):
        found = run(["rules", *map(str, arguments), "--database", str(self.file.path)])
        printed = self._capfd.readouterr()
        assert found == status, printed.err
        return printed.err if "habitus: " in printed.err else printed.out

    def plan(self, *options):
        return json.loads(self.rules("plan", self.folder, "--json", *options))

    def apply(self, *options, status=0):
        return self.rules("apply", self.folder, "--yes", "--no-backtest", *options, status=status)

    def versions(self):
        return {rule["id"]: rule["version"] for rule in json.loads(self.rules("list", "--json"))}


@pytest.fixture
def team(tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("HABITUS_CLOCK_ENABLED", "false")
    with File(tmp_path / "habitus.db") as file:
        yield Team(file, capfd)


def steps(plan):
    return [(change["action"], change["id"]) for change in plan["changes"]]


def test_the_example_is_applied_once_and_then_governs(team):
    shutil.copytree(TEAM, team.folder, dirs_exist_ok=True)
    plan = team.rules("plan", team.folder, "-detailed-exitcode", status=2)
    assert "+ role/support/no-large-refunds" in plan
    assert plan.endswith("Plan: 5 to add, 0 to change, 0 to delete.\n")
    assert team.versions() == {}
    assert team.apply().endswith("Applied: 5 added, 0 changed, 0 deleted.\n")
    state = team.file.state()
    assert "No changes" in team.apply()
    assert "No changes" in team.rules("plan", team.folder, "--detailed-exitcode")
    assert team.file.state() == state
    refund = {"data": {"amount": 900}, "user_id": "bo"}
    assert team.started("payments.refund", role_id="support", **refund).verdict == "stop"
    assert team.started("payments.refund", **refund).verdict == "proceed"
    assert team.failed("mail.get", "503").verdict == "retry"


def test_drift_shows_field_by_field_and_is_undone(team):
    team.write(guard("a"), guard("b", "ship"))
    team.apply()
    team.rules("edit", "a", "priority=7", "enforced=false", "name=Mine")
    team.rules("delete", "b")
    plan = team.rules("plan", team.folder)
    for line in ("~ priority: 7 -> 100", "~ enforced: false -> true", '- name: "Mine"'):
        assert f"    {line}\n" in plan
    assert "# updated outside the folder" in plan and "# deleted outside the folder" in plan
    team.apply()
    team.write(guard("a", priority=5), guard("b", "ship"))
    (change,) = team.plan()["changes"]
    assert change["fields"] == [{"field": "priority", "before": 100, "after": 5}]
    assert change["drift"] is None


def test_the_plan_has_conflicts_and_a_backtest_of_just_what_will_act(team):
    team.send("rule-saved", rule=own("mine", priority=900))
    for user in ("ada", "bo"):
        team.started("pay", user_id=user)
        team.started("ship", user_id=user)
    bos = own("his", user_id="bo", trigger_condition=on_step("ship"))
    team.write(guard("g"), guard("trial", "ship", status="shadow"), bos)
    plan = team.plan()
    pairs = {(found["rule"]["id"], found["rule_id"]) for found in plan["conflicts"]}
    assert ("mine", "g") in pairs
    differences = plan["backtest"]["differences"]
    assert [(d["user_id"], d["before"]["verdict"], d["after"]["verdict"]) for d in differences] == [
        ("ada", "skip", "stop"),
        ("bo", "proceed", "stop"),
        ("bo", "proceed", "skip"),
    ]
    team.apply()
    team.write(bos, guard("trial", "ship", status="shadow"))
    assert team.plan("--prune")["backtest"]["answers_changed"] == 2


def test_only_prune_deletes_and_never_what_was_learned_or_is_anothers(team):
    team.answer(team.empty(), "continue")
    (learned,) = team.versions()
    team.send("rule-saved", rule=own("bos"), user_id="bo")
    roles = guard("roles", scope="role", role_id="buyer")
    team.write(guard("kept"), roles, own("old", user_id="ada"))
    team.apply()
    team.write(guard("kept"), own("new"))
    assert "kept unless you pass --prune:\n  role/buyer/roles\n  user/ada/old\n" in team.apply(
        "-u", "ada"
    )
    assert "2 deleted" in team.apply("-u", "ada", "--prune")
    assert team.versions() == {"kept": 1, "new": 1, "bos": 1, learned: 1}


def test_an_export_is_a_folder_with_no_changes_and_its_learned_rules_are_left_alone(team):
    team.answer(team.empty(), "continue")
    (learned,) = team.versions()
    team.send("rule-saved", rule=own("mine", expires_at="2099-01-01"))
    team.send("rule-saved", rule=guard("all"))
    (team.folder / "ada.yaml").write_text(team.rules("export", "-u", "ada"))
    (team.folder / "all.YML").write_text(team.rules("export", "--scope", "tenant"))
    team.rules("disable", learned)
    plan = team.plan("-u", "ada", "--prune")
    assert (plan["changes"], [one["id"] for one in plan["learned"]]) == ([], [learned])
    (team.folder / "ada.yaml").unlink()
    team.write(own(learned))
    assert "rules.yaml, line 1: id: a learned rule has it" in team.apply("-u", "ada", status=1)


def test_a_folder_prunes_no_further_than_it_reaches(team):
    team.write(guard("all"), guard("b", scope="role", role_id="buyer"))
    team.apply()
    team.write(own("mine"))
    assert steps(team.plan("--prune", "-u", "ada")) == [("create", "mine")]
    assert steps(team.plan("--prune", "--role", "buyer")) == [("create", "mine"), ("delete", "b")]
    team.write(guard("all"))
    assert "line 8: scope: " in team.apply("--role", "buyer", status=1)


def test_an_empty_or_mistyped_folder_wipes_nothing(team):
    team.write(guard("g"))
    team.apply()
    (team.folder / "rules.yaml").write_text("# all gone\n---\nrules:\n")
    assert "--allow-empty" in team.apply("--prune", status=1)
    for name in (team.folder / "nope", ""):
        team.rules("apply", name, "--prune", "--yes", "--allow-empty", status=1)
    assert team.versions() == {"g": 1}
    assert "1 deleted" in team.apply("--prune", "--allow-empty")


def test_a_guard_holds_after_each_change_that_replaces_it(team, monkeypatch):
    team.write(
        guard("old"), guard("narrowed", "ship*"), guard("widened", "ship_a"), guard("off", "x")
    )
    team.apply()
    team.write(
        guard("off", "x", status="inactive"),
        guard("narrowed", "ship_a"),
        guard("widened", "ship*"),
        guard("new"),
        guard("on", "x"),
    )
    write, verdicts = Session.write, []

    async def write_and_try(session, event):
        outputs = await write(session, event)
        for step in ("pay", "ship_b", "x"):
            start = {"type": "step-started", "user_id": "bo", "uow_id": "u", "step": {"id": step}}
            verdicts.append((await write(session, start))[0]["verdict"])
        return outputs

    monkeypatch.setattr(Session, "write", write_and_try)
    team.apply("--prune")
    assert verdicts == ["stop"] * 18


def test_it_asks_and_notices_a_change_made_meanwhile(team, monkeypatch):
    team.write(guard("g"))
    assert "no terminal" in team.rules("apply", team.folder, status=1)
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr(typer, "confirm", lambda *_, **__: False)
    team.rules("apply", team.folder, status=1)
    assert team.versions() == {}
    monkeypatch.setattr(typer, "confirm", lambda *_, **__: team.send("rule-saved", rule=guard("h")))
    assert "changed since the plan" in team.rules("apply", team.folder, "--prune", status=1)
    assert team.versions() == {"h": 1}
    monkeypatch.setattr(typer, "confirm", lambda *_, **__: True)
    assert "1 added" in team.rules("apply", team.folder)


def test_a_change_made_during_an_apply_stops_it(team, monkeypatch):
    team.write(guard("a"), guard("b"))
    write = Session.write

    async def write_and_meddle(session, event):
        await write(session, {"type": "rule-saved", "user_id": "bo", "rule": guard("b", "x")})
        return await write(session, event)

    monkeypatch.setattr(Session, "write", write_and_meddle)
    assert "stopped at tenant/b" in team.apply(status=1)
    assert team.versions() == {"a": 1, "b": 1}


def test_a_saved_plan_is_applied_only_while_it_holds(team, tmp_path):
    team.send("rule-saved", rule=guard("old"))
    team.write(guard("g"))
    team.plan("--prune", "--out", saved := tmp_path / "plan.json")
    team.write(guard("g", priority=1))
    assert "changed since" in team.rules("apply", team.folder, "--plan", saved, status=1)
    team.write(guard("g"))
    assert "1 added, 0 changed, 1 deleted" in team.rules("apply", team.folder, "--plan", saved)


def test_a_rule_that_expired_or_adapted_as_it_says_is_no_drift(team):
    adaptive = {"applications": 1, "success_rate": 0, "adjust": {"max_attempts": 9}}
    retry = written("r", "auto_retry", {}, "retry", max_attempts=2, adaptive_threshold=adaptive)
    team.write(retry | {"user_id": "ada"}, guard("over", expires_at="2020-01-01"))
    team.apply()
    team.failed("x", "503", uow_id="u")
    team.completed("x", uow_id="u")
    team.end("u")
    team.tick()
    assert team.versions() == {"over": 2, "r": 2}
    assert team.plan()["changes"] == []


def test_a_bad_file_or_a_lack_of_room_changes_nothing(team, monkeypatch):
    team.write(guard("good"))
    (team.folder / "bad.yaml").write_text("id: [\n")
    assert "bad.yaml, line 2" in team.apply(status=1)
    (team.folder / "bad.yaml").unlink()
    team.send("rule-saved", rule=guard("there"))
    team.write(guard("good"), guard("too many"))
    monkeypatch.setenv("HABITUS_MAX_RULES_PER_USER", "2")
    assert "rules.yaml, line 10: no room" in team.apply(status=1)
    assert team.versions() == {"there": 1}


@pytest.mark.parametrize(
    "arguments", [["plan"], ["plan", ".", "--bogus"], ["plna", ".", "-detailed-exitcode"]]
)
def test_bad_usage_does_not_pass_for_a_plan_with_changes(arguments):
    assert run(["rules", *arguments]) == 1


@pytest.mark.parametrize(
    ("flags", "shown"), [(("--scope", "tenant"), "tenant"), (("--role", "buyer"), "role buyer")]
)
def test_each_command_works_on_shared_rules(team, flags, shown):
    team.write(own("r", enforced=True))
    file = team.folder / "rules.yaml"
    assert f"Rule r ({shown}, enforced), version 1" in team.rules("create", file, *flags)
    assert "version 2: inactive" in team.rules("disable", "r")
    team.send("rule-saved", rule=own("r"))
    assert "choose one with --scope tenant" in team.rules("enable", "r", status=2)
    team.rules("rollback", "r", 1, *flags)
    assert team.started("pay", role_id="buyer").command["rule_scope"] == shown.split()[0]
    assert "enforced: true" in team.rules("show", "r", *flags)
    assert len(team.rules("history", "r", *flags).splitlines()) == 4
    assert "total rules: 1" in team.rules("impact", *flags)
    assert "applied count" in team.rules("impact", "r", *flags)
    listings = ((), flags, ("--scope", "user"), ("-u", "ada"), ("-u", "ada", "--step", "pay"))
    assert [len(json.loads(team.rules("list", "--json", *o))) for o in listings] == [2, 1, 1, 1, 2]
    assert f"{shown}, enforced" in team.rules("list")
    file.write_text(team.rules("export", *flags))
    assert "deleted" in team.rules("delete", "r", *flags)
    assert "1 created" in team.rules("import", file)
    assert team.rules("export", *flags) == file.read_text()
