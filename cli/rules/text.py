"""Rules, and reports about them, as lines for a terminal."""

from collections.abc import Iterator
from typing import Any

import yaml

from habitus.cli.memory_text import brief, counted, table
from habitus.cli.rules import guard_text
from habitus.memory.rules.approvals import wording
from habitus.memory.rules.types import RequireApproval
from habitus.schemas.envelope import Json

_MISSES_SHOWN, _LONGEST_LIST = 10, 60
_WORDS = ("true", "false", "null")
_NOT_OF_GUARDS = {
    *("auto_disable", "effectiveness_score", "confidence_level", "success_count", "failure_count"),
    *("tokens_saved", "cost_saved_usd", "time_saved_ms"),
    *("runs_avoided", "errors_prevented", "questions_spared"),
}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """PyYAML would leave 1e3 unquoted, which we read as a number."""
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, None if _is_word(text) else '"')


def _is_word(text: str) -> bool:
    return text[:1].isalpha() and text.isprintable() and text.lower() not in _WORDS


_Dumper.add_representer(str, _represent_text)


def as_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def trigger(rule: Json) -> str:
    parts = dict(rule["trigger_condition"])
    words = [parts.pop("step_pattern", "any step")]
    if data := parts.pop("data_pattern", None):
        value = f" {brief(data['value'])}" if "value" in data else ""
        words.append(f"{data['field']} {data['operator']}{value}")
    if error := parts.pop("error_pattern", None):
        words.append(f"error {error}")
    return ", ".join(words + [brief(part) for part in parts.values()])


def scope_of(rule: Json) -> str:
    whose = f"role {rule['role_id']}" if rule["scope"] == "role" else str(rule["scope"])
    return f"{whose}, enforced" if rule.get("enforced") else whose


def _is_a_guard(rule: Json) -> bool:
    return bool(rule["rule_type"] == RequireApproval.NAME)


def fitting(rule: Json, about: Json) -> Json:
    """What is said `about` a rule, less the score and savings that a guard does not have."""
    return {k: v for k, v in about.items() if not (_is_a_guard(rule) and k in _NOT_OF_GUARDS)}


def _does(rule: Json) -> str:
    if not _is_a_guard(rule):
        return str(rule["action"]["type"])
    guard = RequireApproval.model_validate(rule["action"]["params"])
    if guard.approvers is None:
        return "ask the run's user" + f" (quorum {guard.quorum})" * (guard.quorum > 1)
    whom = ", ".join(dict.fromkeys(guard.approvers)) or "nobody"
    return f"ask {guard.quorum} of {whom[:_LONGEST_LIST]}{'...' * (len(whom) > _LONGEST_LIST)}"


def _does_in_full(rule: Json) -> str:
    action = rule["action"]
    if _is_a_guard(rule):
        return " ".join(wording.sentences(action["params"]))
    return f"{action['type']} {brief(action['params'])}"


def rule_table(rules: list[Json]) -> list[str]:
    """The scope has a column only if some rule is shared."""
    header = ("SCOPE", "USER", "ID", "STATUS", "PRIORITY", "APPLIED", "SCORE", "DOES", "WHEN")
    rows = [
        (
            scope_of(rule),
            rule["user_id"] or "-",
            *(rule[name] for name in ("id", "status", "priority", "applied_count")),
            "-" if _is_a_guard(rule) else f"{rule['effectiveness_score']:.2f}",
            _does(rule),
            trigger(rule),
        )
        for rule in rules
    ]
    first = int(all(rule["scope"] == "user" for rule in rules))
    return table(header[first:], [row[first:] for row in rows])


def version_table(versions: list[Json]) -> list[str]:
    rows = [
        (
            *(version[name] for name in ("version", "time", "change", "by")),
            version["rule"]["status"] + ", enforced" * version["rule"].get("enforced", False),
            version["rule"]["priority"],
            _does_in_full(version["rule"]),
            trigger(version["rule"]),
        )
        for version in versions
    ]
    return table(("VERSION", "TIME", "CHANGE", "BY", "STATUS", "PRIORITY", "DOES", "WHEN"), rows)


def conflict(rule_id: str, found: Json) -> str:
    verb = "repeats" if found["type"] == "redundant" else "contradicts"
    whose = f" ({scope_of(found)})" if found.get("scope") else ""
    return f"Rule {rule_id} {verb} {found['rule_id']}{whose}. {found['resolution']}"


def impact(report: Json) -> Iterator[str]:
    for name, value in report.items():
        label = name.replace("_", " ")
        if name == "applications_over_time":
            yield f"by day: {' '.join(str(point['count']) for point in value)}"
        elif name.endswith("_rules") and isinstance(value, list):
            tops = (f"{t['rule']['id']} ({t.get('count') or t['savings_usd']:,})" for t in value)
            yield f"{label}: {', '.join(tops) or 'none'}"
        elif isinstance(value, float):
            yield f"{label}: {f'{value:,.4f}'.rstrip('0').rstrip('.')}"
        elif not isinstance(value, list) and (name, value) != ("user_id", None):
            yield f"{label}: {'unknown' if value is None else value}"


def explanation(told: Json) -> Iterator[str]:
    yield f"{told['type']} of {told['step_name']}, for {told['user_id']}, at {told['time']}"
    yield f"Answer: {told['verdict']}. {told['reason']}"
    for later in told.get("later_commands", ()):
        yield f"Then: {later['verdict']}, at {later['time']}. {later['reason']}"
    yield from guard_text.explanation(told)
    if said := told.get("client_verdict"):
        yield f"The client gave itself {said['verdict']}, which is {said['standing']}."
    if winner := told["winner"]:
        named = winner["rule_id"] + _of_whom(winner["rule"] or {})
        yield f"Rule {named} was {winner['origin']}{_birth(winner)}."
    rules = told["rules"]
    if not rules:
        gone = "The rules have changed more often since than their history keeps."
        yield gone if rules is None else "The user had no rules of their own, and none were shared."
        return
    elsewhere = sum(rule["outcome"] == "other_step" for rule in rules)
    hidden = elsewhere if elsewhere > _MISSES_SHOWN else 0
    columns = ("version", "priority", "outcome", "why")
    rows = [
        [rule["rule_id"] + _of_whom(rule), *(rule[name] for name in columns)]
        for rule in rules
        if not (hidden and rule["outcome"] == "other_step")
    ]
    yield from ["", *table(("RULE", "VERSION", "PRIORITY", "OUTCOME", "WHY"), rows)]
    if hidden:
        yield f"{hidden:,} more are for other steps; --json lists them."


def _of_whom(rule: Json) -> str:
    shared = {"role": f" of the role {rule.get('role_id')}", "tenant": " of the tenant"}
    return shared.get(rule.get("scope", "user"), "")


def _birth(winner: Json) -> str:
    if winner["rule"] is None:
        return ""
    event = winner["created_by_event"]
    return f" at {winner['created_at']}" + (f", in the event {event}" if event else "")


def backtest(report: Json) -> Iterator[str]:
    users = f", for {report['users_affected']:,} users" * (report["users_affected"] > 1)
    yield f"{report['answers_changed']:,} of {report['step_events']:,} answers would differ{users}."
    for change in report["changes"]:
        same = ", with another delay or fallback" * (change["before"] == change["after"])
        yield f"  {change['before']} -> {change['after']}{same}: {change['count']:,}"
    for cause, count in report["starts_held"].items():
        yield f"Starts held or put off by a {cause}: {count:,}."
    if report["longest_delay_ms"]:
        yield f"The longest delay of a start: {report['longest_delay_ms'] / 1000:,g} s."
    for change in report["dependency_changes"]:
        yield f"{change['plugin']} would be {change['state']} from {change['time']}."
    if report["questions_before"] or report["questions_after"]:
        spared, rejected = report["questions_spared"], report["approved_but_rejected"]
        yield (
            f"Questions {'added' if spared < 0 else 'spared'}: {abs(spared):,} "
            f"({report['questions_before']:,} before, {report['questions_after']:,} after)."
        )
        if rejected or spared > 0:
            yield f"It would approve {counted(rejected, 'step')} that a person rejected."
    yield from guard_text.backtest(report)
    yield from report["caveats"]
    for off in report["rules_auto_disabled"]:
        yield f"Rule {off['rule_id']} would turn itself off for {off['user_id']} at {off['time']}."
    for title, name in (("Rejected", "rejected_steps"), ("First differences", "differences")):
        if rows := [_difference(step) for step in report[name]]:
            header = ("EVENT", "USER", "STEP", "BEFORE", "AFTER")
            yield from ["", f"{title}:", *table(header, rows)]


def _difference(step: Json) -> tuple[str, ...]:
    answers = (
        answer["verdict"]
        + (f" in {answer['delay_ms']} ms" if answer["delay_ms"] else "")
        + (f" ({answer['rule_id']})" if answer["rule_id"] else "")
        for answer in (step["before"], step["after"])
    )
    return step["event_id"], step["user_id"], step["step_name"], *answers
