"""`habitus rules plan` and `apply`: making the stored rules those of a folder."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import orjson
import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import show
from habitus.cli.printing import print_json, say
from habitus.cli.rules import plan_text
from habitus.cli.rules.files import read_folder
from habitus.cli.rules.options import FolderUser, RoleOption, ScopeOption, shared_book
from habitus.cli.rules.sources import refuse
from habitus.memory.kernel.context import Reader
from habitus.memory.rules.plan import EVERY_ROLE, Change, Plan, conflicts_after, make_plan
from habitus.memory.rules.rulebooks import Rulebook
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.schemas.rules import Scope
from habitus.schemas.settings import Settings, from_environment
from habitus.service import rule_plans
from habitus.service.access.approvers import KeyHolders
from habitus.service.explain import parse_since
from habitus.service.importers.documents import read_document
from habitus.service.rules import now
from habitus.service.session import Session

app = typer.Typer()

Folder = Annotated[str, typer.Argument(metavar="DIR", help="A folder of YAML, or one file.")]
Prune = Annotated[
    bool,
    typer.Option("--prune", help="Delete the rules that the folder lacks, but no learned one."),
]
AllowEmpty = Annotated[bool, typer.Option("--allow-empty", help="Take a folder with no rules.")]
Since = Annotated[
    str | None, typer.Option(help="Backtest since a time, or a span. Default: up to 24h.")
]
Backtest = Annotated[bool, typer.Option(help="Play recent events with and without the changes.")]
_STALE = "the rules or the folder have changed since the plan was made, so nothing was applied"


class _Planner:
    """The folder is read and checked once, before any service is reached."""

    def __init__(
        self,
        folder: str,
        user: str | None,
        scope: Scope | None,
        role: str | None,
        *,
        prune: bool,
        allow_empty: bool,
    ) -> None:
        book = shared_book(scope, role)
        if scope == "user" and user is None:
            raise HabitusError("--scope user: name the user with --user")
        self._prune, self._declared = (
            prune,
            read_folder(folder, from_environment(Settings), book, user),
        )
        if not (self._declared or allow_empty):
            raise HabitusError(f"{folder} holds no rules: if that is meant, pass --allow-empty")
        self._covered = {one.book for one in self._declared}
        if book is not None or user is not None:
            self._covered.add(book or Rulebook.of(user or ""))
        if book is None and (not self._covered or any(b.scope != "user" for b in self._covered)):
            self._covered |= {Rulebook.shared(), EVERY_ROLE}

    def plan(self, reader: Reader) -> Plan:
        return make_plan(reader, self._declared, self._covered, prune=self._prune, now=now())

    async def report(self, session: Session, since: str | None, backtest: bool) -> Json:
        def read(reader: Reader) -> tuple[Plan, list[Json]]:
            return (plan := self.plan(reader)), conflicts_after(reader, plan.changes, now())

        if since is not None:
            parse_since(since, now())
        plan, conflicts = await session.read(read)
        refuse(plan.faults)
        tried = None
        if backtest and plan.changes:
            tried = await rule_plans.backtest(session, plan.changes, since)
            if tried is None:
                say("There are too many recent events for a quick backtest: pass --since.")
        report = plan_text.as_json(
            session.tenant, plan, conflicts, tried, await KeyHolders.of(session)
        )
        return report | {"prune": self._prune}

    async def carry_out(self, session: Session, fingerprint: str, *, quiet: bool) -> None:
        plan, done = await session.read(self.plan), list[Change]()
        if plan.fingerprint != fingerprint:
            raise HabitusError(_STALE)
        try:
            async for change in rule_plans.carry_out(session, plan.changes):
                done.append(change)
                if not quiet:
                    show([plan_text.done(change)])
        except HabitusError as error:
            at = plan_text.address_of(plan.changes[len(done)])
            made = f"{len(done)} of {len(plan.changes)} changes were made"
            raise HabitusError(f"stopped at {at}: {error}. {made}: apply again") from None


@app.command()
def plan(
    folder: Folder,
    prune: Prune = False,
    detailed_exitcode: Annotated[
        bool,
        typer.Option(
            "--detailed-exitcode",
            "-detailed-exitcode",
            help="Exit 0 for no changes, 2 for changes and 1 for an error.",
        ),
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-out", metavar="FILE", help="Save the plan, for `apply --plan`."),
    ] = None,
    since: Since = None,
    backtest: Backtest = True,
    allow_empty: AllowEmpty = False,
    user: FolderUser = None,
    scope: ScopeOption = None,
    role: RoleOption = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Show what `apply` would change, with its conflicts and a backtest."""
    planner = _Planner(folder, user, scope, role, prune=prune, allow_empty=allow_empty)
    report = connected(tenant, partial(planner.report, since=since, backtest=backtest))
    if out is not None:
        out.write_bytes(orjson.dumps(report, option=orjson.OPT_INDENT_2))
    if as_json:
        print_json(report)
    else:
        show(plan_text.lines(report))
    if detailed_exitcode and report["changes"]:
        sys.stdout.flush()
        raise typer.Exit(2)


@app.command()
def apply(
    folder: Folder,
    prune: Prune = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", "--auto-approve", "-auto-approve", help="Do not ask.")
    ] = False,
    saved: Annotated[
        str | None,
        typer.Option("--plan", metavar="FILE", help="Apply this saved plan, if it still holds."),
    ] = None,
    since: Since = None,
    backtest: Backtest = True,
    allow_empty: AllowEmpty = False,
    user: FolderUser = None,
    scope: ScopeOption = None,
    role: RoleOption = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Make the rules those of a folder. It shows the plan first, and asks."""
    approved = _saved_plan(saved) if saved is not None else {}
    prune = prune or approved.get("prune") is True
    planner = _Planner(folder, user, scope, role, prune=prune, allow_empty=allow_empty)
    backtest = backtest and not approved
    report = connected(tenant, partial(planner.report, since=since, backtest=backtest))
    if approved and approved["fingerprint"] != report["fingerprint"]:
        raise HabitusError(_STALE)
    if not as_json:
        show(plan_text.lines(report))
    if report["changes"]:
        if not (yes or approved):
            _ask(as_json)
        fingerprint = report["fingerprint"]
        connected(tenant, partial(planner.carry_out, fingerprint=fingerprint, quiet=as_json))
    if as_json:
        print_json(report)
    elif report["changes"]:
        print(plan_text.applied(report))


def _saved_plan(path: str) -> Json:
    saved = read_document(path)
    if not isinstance(saved, dict) or "fingerprint" not in saved:
        raise HabitusError(f"{path} is no plan: make one with `habitus rules plan --out`")
    return saved


def _ask(as_json: bool) -> None:
    if as_json or not (sys.stdin and sys.stdin.isatty()):
        why = "--json shows no plan to approve" if as_json else "there is no terminal to ask on"
        raise HabitusError(f"{why}, so nothing was applied: pass --yes")
    sys.stdout.flush()
    if not typer.confirm("Apply these changes?", err=True):
        raise HabitusError("nothing was applied")
