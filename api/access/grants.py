"""Which keys may call which routes. A route that is not listed here is for admins."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from starlette.datastructures import QueryParams
from starlette.routing import BaseRoute, Match
from starlette.types import Scope

from habitus.schemas.access import Forbidden, KeyScope, Principal


@dataclass(frozen=True, slots=True)
class Grant:
    """A user's key is also held to any `user_id` in the path."""

    scopes: frozenset[KeyScope] = frozenset()
    public: bool = False
    user_in_query: str | None = None  # filled in for a user's key, since none means everyone
    any_user: bool = False  # the route itself sees to what a user's key may do for another
    relays: bool = False  # also open to an engine's key that relays answers

    def admits(self, who: Principal) -> bool:
        is_relay = self.relays and who.relays_answers
        return who.scope == "admin" or who.scope in self.scopes or is_relay


ADMINS, ANYONE = Grant(), Grant(public=True)
_USERS = Grant(frozenset({"user"}))
_BOTH = Grant(frozenset({"engine", "user"}))
_BOTH_BY_QUERY = Grant(_BOTH.scopes, user_in_query="user_id")
_PAGE = Grant(_USERS.scopes, user_in_query="user")
_BASES = {"~": ["/v1/users/{user_id}"], "@": ["/v1", "/v1/roles/{role_id}"]}

_TABLE = {
    ANYONE: """
        GET /healthz
        GET /readyz
        GET /console/static/{digest}/{name}
        GET,POST /console/sign-in
        POST /console/sign-out""",
    Grant(frozenset({"metrics"})): "GET /metrics",
    # A user could tell from these what the others call.
    Grant(frozenset({"engine"})): """
        GET /v1/dependencies
        GET /v1/dependencies/{plugin}
        GET /v1/workflows
        GET /v1/guidance
        GET,POST /v1/traces
        GET /v1/traces/{trace_id}
        POST /api/v1/lineage
        POST /api/v1/lineage/batch""",
    # Those that name a user in their body check it themselves.
    _BOTH: """
        POST /v1/events
        POST /v1/decide
        POST /v1/rule-copies
        POST /v1/recall
        POST /v1/uows/{uow_id}/checkout
        GET /v1/roles/{role_id}/memory
        GET /v1/catalogue
        GET /v1/procedure-templates
        GET /v1/shadow-mode
        GET,HEAD /openapi.json
        GET /asyncapi.json
        GET /schemas/{type_name}.json
        GET ~/commands
        GET ~/rules
        GET @/rules
        GET ~/decisions
        GET ~/procedures
        GET ~/procedures/{name}
        GET ~/procedure-runs""",
    Grant(_BOTH.scopes, any_user=True): "POST ~/decisions/{request_id}",
    Grant(_USERS.scopes, relays=True): "GET ~/inbox",
    _BOTH_BY_QUERY: """
        POST /mcp
        GET,PATCH /v1/uows/{uow_id}/scratch
        GET /v1/commands""",
    _USERS: """
        DELETE ~
        POST ~/rules
        GET,PUT,PATCH,DELETE ~/rules/{rule_id}
        GET ~/rules/{rule_id}/versions
        GET ~/rules/{rule_id}/impact
        POST ~/rules/{rule_id}/rollback
        GET,POST ~/rulebook
        GET ~/impact
        GET ~/approvals
        GET ~/approvals/export
        GET @/rules/{rule_id}
        GET @/rules/{rule_id}/versions
        GET @/rules/{rule_id}/impact
        GET @/rulebook
        GET @/impact
        GET ~/explain/{event_id}
        POST ~/backtest
        GET ~/insights
        POST ~/insights/{insight_id}/apply
        POST ~/insights/{insight_id}/dismiss
        POST ~/procedures
        PUT,DELETE ~/procedures/{name}
        GET ~/shortcuts
        DELETE ~/shortcuts/{phrase}
        GET ~/procedure-advice
        GET ~/procedure-proposals
        POST ~/procedure-proposals/{proposal_id}/accept
        POST ~/procedure-installs
        POST ~/catalogue/publish
        POST ~/catalogue/withdraw
        POST ~/catalogue/vote
        POST ~/catalogue/clone
        GET ~/playbook
        GET ~/playbook/versions
        GET ~/playbook/diff
        POST ~/playbook/rollback
        POST ~/playbook/proposals
        DELETE ~/playbook/bullets/{bullet_id}
        POST /nightly/digest/{user_id}
        POST /nightly/compress/{user_id}
        POST /nightly/evolve-playbook/{user_id}""",
    _PAGE: """
        GET /
        POST /console/inbox/cards
        GET /console/approvals
        GET /console/approvals.csv
        GET /console/rules
        GET /console/rules.csv
        GET /console/rule
        GET /console/rule-form
        POST /console/rule-form/review
        POST /console/rule-form/backtest
        GET /console/impact
        GET /console/procedures
        GET /console/catalogue
        GET /console/playbook
        GET /console/decisions
        GET /console/decisions/latest
        GET /console/decisions/explanation""",
}
GRANTS = {
    (method, base + path[1:]): grant
    for grant, lines in _TABLE.items()
    for methods, path in map(str.split, lines.strip().splitlines())
    for base in _BASES.get(path[0], ["/"])
    for method in methods.split(",")
}


def check_grant(who: Principal, grant: Grant, path_params: Mapping[str, str]) -> None:
    if not grant.admits(who):
        raise Forbidden(f"this is not open to a key of the scope {who.scope}")
    if "user_id" in path_params and not grant.any_user:
        who.check_user(path_params["user_id"])


def own_query(who: Principal, grant: Grant, query_string: bytes) -> bytes:
    """For a user's key: the query, checked, and naming that user where the route would take all."""
    query, name = QueryParams(query_string), grant.user_in_query
    who.check_actors(query.getlist("actor_id"))
    if name is None:
        return query_string
    for user_id in filter(None, query.getlist(name)):
        who.check_user(user_id, name)
    others = [pair for pair in query.multi_items() if pair[0] != name]
    return str(QueryParams([*others, (name, str(who.user_id))])).encode()


class Found(NamedTuple):
    route: BaseRoute | None
    path: str  # as it was declared, so it holds no id
    params: dict[str, str]
    grant: Grant


_NOTHING = Found(None, "", {}, ADMINS)


class Routes:
    def __init__(self, app: FastAPI) -> None:
        self._routes: list[tuple[BaseRoute, str]] = []
        self._fixed: dict[tuple[str, bytes | None], Found] = {}
        for context in iter_route_contexts(app.routes):
            route = context.original_route
            if context.path is None or context.path != getattr(route, "path", None):
                raise RuntimeError(f"{context.path}: put its prefix on the router itself")
            self._routes.append((route, context.path))

    def find(self, scope: Scope) -> Found:
        request = scope["method"], scope.get("raw_path")
        if (found := self._fixed.get(request)) is not None:
            return found
        for route, path in self._routes:
            match, details = route.matches(scope)
            if match is Match.FULL:
                grant = GRANTS.get((scope["method"], path), ADMINS)
                found = Found(route, path, details.get("path_params", {}), grant)
                if request[1] == path.encode() and grant is not ADMINS:
                    self._fixed[request] = found
                return found
        return _NOTHING
