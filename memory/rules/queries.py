"""Reading rules, questions and insights, for routes, commands and the console."""

from dataclasses import dataclass

from habitus.memory import ordered
from habitus.memory.kernel.context import Reader
from habitus.memory.rules.approvals.queries import show_to_approver
from habitus.memory.rules.conflicts import find_conflicts
from habitus.memory.rules.index import precedence
from habitus.memory.rules.insights.offers import INSIGHTS, InsightStatus, show_insight
from habitus.memory.rules.questions import QUESTIONS, Question, approval_of, show_question
from habitus.memory.rules.records import (
    RULES,
    SWITCHES,
    TENANT,
    VERSIONS,
    StoredRule,
    definition,
    show_rule,
    show_time,
)
from habitus.memory.rules.rulebooks import Rulebook, Whose
from habitus.memory.rules.stats import load_counts
from habitus.memory.rules.triggers import glob
from habitus.memory.rules.waiters import WAITERS
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal

_OF_THE_RECORD = ("rule", "fields", "undecided", "answers", "outcome", "step_ended")


@dataclass(frozen=True)
class RuleFilter:
    """`step` keeps the rules whose pattern fits that step; `text` looks in id, name and prose.

    `role_id` leaves out the rules of other roles.
    """

    status: str | None = None
    rule_type: str | None = None
    created_from: str | None = None
    agent_id: str | None = None
    step: str | None = None
    text: str | None = None
    role_id: str | None = None
    scope: str | None = None

    def keeps(self, rule: StoredRule) -> bool:
        prose = f"{rule.id}\n{rule.name or ''}\n{rule.description or ''}"
        return (
            self.status in (None, rule.status)
            and self.rule_type in (None, rule.rule_type)
            and self.created_from in (None, rule.created_from)
            and self.agent_id in (None, rule.agent_id)
            and self.scope in (None, rule.scope)
            and (self.role_id is None or rule.role_id in (None, self.role_id))
            and (
                self.step is None or glob(rule.trigger.get("step_pattern", "*")).matches(self.step)
            )
            and (self.text is None or self.text.casefold() in prose.casefold())
        )


def list_rules(
    reader: Reader,
    user_id: Whose | None,
    wanted: RuleFilter | None = None,
    *,
    with_shared: bool = False,
    limit: int | None = None,
    offset: int = 0,
) -> list[Json]:
    """By user, and then in the order in which they are tried. No `user_id` means every user.

    `with_shared` adds the tenant's rules and every role's: around one user's, or ahead of all.
    """
    if user_id is None:
        rows = [row for row in reader.rows(RULES) if with_shared or row[0] != TENANT]
    else:
        book = Rulebook.of(user_id)
        rows = [] if with_shared and book.scope != "user" else _rows(reader, book)
        rows += reader.rows(RULES, owner=TENANT) if with_shared else []
    rows = [row for row in rows if not wanted or wanted.keeps(row[1])]
    rows.sort(key=lambda row: (row[0] if user_id is None else "", precedence(row[1])))
    page = rows[offset:][:limit]
    for owner in dict.fromkeys(owner for owner, _ in page):
        load_counts(reader.view(owner))
    return [show_rule(reader.view(owner), rule) for owner, rule in page]


def _rows(reader: Reader, book: Rulebook) -> list[tuple[str, StoredRule]]:
    return [row for row in reader.rows(RULES, owner=book.owner) if book.holds(row[1])]


def get_rule(reader: Reader, whose: Whose, rule_id: str, now: int) -> Json:
    """With the conflicts that it has today."""
    view, rule = Rulebook.of(whose).rule_named(reader, rule_id)
    return show_rule(view, rule) | {"conflicts": find_conflicts(view, rule, now)}


def rule_versions(reader: Reader, whose: Whose, rule_id: str) -> list[Json]:
    """Newest first."""
    book = Rulebook.of(whose)
    versions = reader.view(book.owner).scan(VERSIONS, book.key(rule_id))
    if not versions:
        raise Refusal("not_found", f"rule_id: this {book.scope} has no rule {rule_id!r}")
    return [
        {
            "version": version.rule.version,
            "change": version.change,
            "by": version.by,
            "time": show_time(version.time),
            "event_id": version.event_id,
            "rule": definition(version.rule),
        }
        for version in reversed(versions)
    ]


def shadow_mode(reader: Reader) -> bool:
    return any(switches.shadow for _, switches in reader.rows(SWITCHES))


def list_questions(
    reader: Reader, user_id: str | None, *, limit: int | None = None, offset: int = 0
) -> list[Json]:
    """The open questions, oldest first. No `user_id` means every user."""
    rows = sorted(reader.rows(QUESTIONS, owner=user_id), key=lambda row: row[1].asked_at)
    return [_question(reader, owner, question) for owner, question in rows[offset:][:limit]]


def _question(reader: Reader, owner: str, question: Question) -> Json:
    approval = approval_of(reader.view(owner), question)
    record = show_to_approver(owner, approval) if approval else {}
    return show_question(question, approval) | {
        "user_id": owner,
        **{name: record[name] for name in _OF_THE_RECORD if record},
        "bound_by": question.bound_by,
        "bound_value": question.bound_value,
        "waiting_steps": ordered.count(reader.view(owner), WAITERS, question.queue),
        "asked_at": show_time(question.asked_at),
        "closes_at": show_time(approval.closes_at if approval else question.due),
    }


def list_insights(
    reader: Reader,
    user_id: str | None,
    status: InsightStatus | None = None,
    *,
    limit: int | None = None,
    offset: int = 0,
) -> list[Json]:
    """Newest first. No `user_id` means every user."""
    rows = [row for row in reader.rows(INSIGHTS, owner=user_id) if status in (None, row[1].status)]
    rows.sort(key=lambda row: -row[1].offered_at)
    return [show_insight(insight) | {"user_id": owner} for owner, insight in rows[offset:][:limit]]
