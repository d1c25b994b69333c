"""`habitus rules`, `decisions`, `explain` and `backtest`, on a real worker."""

import json
from pathlib import Path

import pytest

from habitus.cli.main import run
from tests.support.rules import skip

EXAMPLES = Path(__file__).parents[2] / "examples" / "rules"


@pytest.fixture
def habitus(live, monkeypatch, capfd):
    """Runs a command in this process, which spares each the start of an interpreter."""
    for name, value in live.deployment.environment(HABITUS_TENANT=live.tenant).items():
        monkeypatch.setenv(name, value)

    def command(*arguments, status=0):
        found = run([str(argument) for argument in arguments])
        printed = capfd.readouterr()
        assert found == status, printed.err
        return printed.err if status else printed.out

    return command


def test_rules_are_imported_changed_rolled_back_and_exported(live, habitus, tmp_path):
    starter, rule = EXAMPLES / "starter.yaml", "retry-crm-gateway"
    assert "15 created, 0 updated." in habitus("rules", "import", starter, "-u", "ada")
    assert len(habitus("rules").splitlines()) == 16
    assert rule in habitus("rules", "list", "--type", "auto_retry")
    habitus("rules", "edit", rule, "action.params.backoff_ms=7")
    assert live.failed("crm.put", "502").command["delay_ms"] == 7
    assert habitus("rules", "disable", rule) == f"Rule {rule}, version 3: inactive.\n"
    assert len(habitus("rules", "history", rule).splitlines()) == 4
    habitus("rules", "rollback", rule, 1)
    assert "backoff_ms: 500" in habitus("rules", "show", rule)
    assert "total tokens saved: unknown" in habitus("rules", "impact", "-u", "ada")
    (path := tmp_path / "copy.yaml").write_text(habitus("rules", "export", "-u", "ada"))
    habitus("rules", "import", path, "-u", "bo")
    assert habitus("rules", "export", "-u", "bo") == path.read_text()
    assert "choose one with --user" in habitus("rules", "delete", rule, status=2)
    assert "deleted" in habitus("rules", "delete", rule, "-u", "bo")


def test_an_approval_is_backtested_answered_for_good_and_explained(live, habitus):
    rejected = live.approval("approve_claim", data={"amount": 5})
    live.answer(rejected, "reject")
    asked = live.approval("approve_claim", data={"amount": 20})
    tried = habitus("backtest", EXAMPLES / "small-claims.yaml", "--since", "1h", "--json")
    assert [step["event_id"] for step in json.loads(tried)["rejected_steps"]] == [rejected.id]
    assert "approve/reject" in habitus("decisions")
    assert "created" in habitus("decisions", "answer", asked.id, "approve", "--when", "amount < 30")
    approved = live.approval("approve_claim", data={"amount": 29})
    assert "learned from a person's answer" in habitus("explain", approved.id)
    assert "no rules of their own" in habitus("explain", asked.id)


def test_shadow_mode_is_switched_and_shown(live, habitus):
    skip(live, "r", "a")
    assert habitus("rules", "shadow-mode") == "off\n"
    assert habitus("rules", "shadow-mode", "on") == "on\n"
    assert live.started("a").verdict == "proceed"


def test_a_folder_is_planned_on_the_log_and_applied_once(live, habitus):
    refund = {"role_id": "support", "data": {"amount": 900}}
    past = live.started("payments.refund", **refund)
    plan = json.loads(habitus("rules", "plan", EXAMPLES / "team", "--json"))
    assert [step["event_id"] for step in plan["backtest"]["differences"]] == [past.id]
    assert "5 added" in habitus("rules", "apply", EXAMPLES / "team", "--yes", "--no-backtest")
    assert live.started("payments.refund", **refund).verdict == "stop"
    assert "No changes" in habitus("rules", "apply", EXAMPLES / "team", "--prune")
    habitus("rules", "disable", "no-large-refunds", "--role", "support")
    assert "outside the folder" in habitus("rules", "plan", EXAMPLES / "team", "--no-backtest")
