"""A folder of rules is read as people write it, and each fault is named by file and line."""

import pytest

from habitus.cli.rules.files import read_folder
from habitus.schemas.errors import HabitusError
from habitus.schemas.policy import Policy

RULE = """\
id: {id}
scope: tenant
rule_type: auto_retry
trigger_condition:
  step_pattern: crm_*
action:
  type: retry
  params:
    max_attempts: 2
"""
GOOD = RULE.format(id="r")


def inline(rule_id):
    return f"{{id: {rule_id}, scope: tenant, rule_type: protect_dependency, {PROTECTS}}}"


PROTECTS = "trigger_condition: {}, action: {type: protect}"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(files, **policy):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        return [one.rule for one in read_folder(".", Policy(**policy), None, None)]

    return read


@pytest.fixture
def faults(read, capfd):
    def faults(files, **policy):
        with pytest.raises(HabitusError) as raised:
            read(files, **policy)
        return capfd.readouterr().err.splitlines() or [str(raised.value)]

    return faults


def test_every_form_of_file_is_read_and_others_are_passed_over(read, tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    files = {
        "a.yaml": "\ufeff" + RULE.format(id="a").replace("\n", "\r\n"),
        "b.YML": f"- {inline('b')}\n- {inline('c')}\n",
        "deep/c.yml": f"---\n---\nrules:\n- {inline('d')}\n---\n{inline('e')}\n---\n# end\n",
        "deep/empty.yaml": "",
        ".github/ci.yaml": "on: push",
        "README.md": "# Rules",
    }
    assert [rule["id"] for rule in read(files)] == list("abcde")


def test_words_and_dates_mean_what_they_say(read):
    more = "enforced: no\nname: no\nexpires_at: 2030-01-02\nstatus: Shadow\n"
    (rule,) = read({"a.yaml": RULE.format(id="2030-01-02") + more})
    assert (rule["id"], rule["name"], rule["enforced"]) == ("2030-01-02", "no", False)
    assert (rule["expires_at"], rule["status"]) == ("2030-01-02T00:00:00.000Z", "shadow")


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("attempts: 2", "attempts: 0", "9: action.params.max_attempts: Input should be greater"),
        ("max_attempts", "max_atempts", "9: action.params.max_atempts: unknown key: did you mean"),
        ("type: retry", "type: skip", "7: action.type: auto_retry takes retry"),
        ("auto_retry", "auto_retri", "3: rule_type: not one of"),
        ("crm_*", "crm_*\n  error_pattern: (", "6: trigger_condition.error_pattern: not an RE2"),
        ("crm_*", "x\n  time_condition:\n    days:\n    - Mon\n    - Caturday", "9: trigger_c"),
        ("crm_*", "x\n  context_condition:\n    a.b: [1]", "7: trigger_condition.context_cond"),
        ("crm_*", "x\n  data_pattern:\n    field: n\n    operator: in", "8: trigger_condition.d"),
        (
            "crm_*",
            "x\n  data_pattern:\n    field: t\n    operator: in\n    value:\n    - a\n    - a@b.de",
            "11: trigger_condition.data_pattern.value.1: holds an e-mail address",
        ),
        ("  type: retry\n", "", "6: action.type: required"),
        ("scope: tenant", "user_id: ada\nenforced: true", "3: enforced: enforced needs the scope"),
        ("scope: tenant", "scope: tenant\nuser_id: ada", "3: user_id: a shared rule is no user's"),
        ("scope: tenant", "user_id: [ada]", "2: user_id: must be text"),
        ("scope: tenant\n", "", "1: whose rule is this?"),
        ("id: r\n", "", "1: id: required"),
        ("attempts: 2", "attempts: 2\n    max_attempts: 3", "10: the key 'max_attempts' appears"),
        ("  step_pattern", "\tstep_pattern", "5: found character that cannot start any token (ind"),
        ("crm_*", "#crm", "5: trigger_condition.step_pattern: has no value"),
        ("crm_*", "*_get", "5: *_get names no earlier anchor"),
        ("id: r", "id: r\nname: " + "x" * (1 << 20), "1: too large"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_names_the_line_of_its_field(faults, old, new, fault):
    (found,) = faults({"a.yaml": GOOD.replace(old, new)})
    assert found.startswith(f"a.yaml, line {fault}")


def test_all_faults_are_named_at_once_also_within_one_rule(faults):
    bad = RULE.format(id="s").replace(": 2", ": many") + "Priority: 1\nname: a@b.com\nid: s\n"
    found = faults({"a.yaml": f"{GOOD}---\n{bad}", "b.yaml": "[", "c.yaml": f"\n{GOOD}"})
    places = [f"a.yaml, line {line}" for line in (19, 20, 21, 22)]
    assert [fault.split(":")[0] for fault in found] == [*places, "b.yaml, line 2", "c.yaml, line 2"]
    assert found[-1].endswith("the same id, at a.yaml, line 1")


def test_a_fault_that_an_alias_repeats_is_named_once_where_it_is_written(faults):
    first = "".join(f"  {line}\n" for line in GOOD.replace(": 2", ": 0").splitlines())
    (found,) = faults({"a.yaml": f"- &base\n{first}- <<: *base\n  id: s\n"})
    assert found.startswith("a.yaml, line 10: action.params.max_attempts")


def test_an_id_may_come_again_in_another_scope(read):
    places = ("scope: tenant", "scope: role\nrole_id: a", "scope: role\nrole_id: b", "user_id: 7")
    assert len(read({"a.yaml": "---\n".join(GOOD.replace(places[0], p) for p in places)})) == 4


def test_too_many_rules_and_aliases_are_refused(faults):
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    rules = "".join(f"- {inline(name)}\n" for name in "abc")
    many, repeated = faults({"a.yaml": rules, "b.yaml": bomb}, max_rules_per_user=2)
    assert many.startswith("a.yaml, line 3: a user may have 2 rules")
    assert repeated.startswith("b.yaml, line ") and "aliases repeat" in repeated


def test_a_link_to_no_file_is_an_error_and_not_a_deletion(faults, tmp_path):
    (tmp_path / "gone.yaml").symlink_to(tmp_path / "nowhere")
    assert faults({"a.yaml": GOOD})[0].startswith("cannot read gone.yaml")
