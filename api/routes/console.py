"""The console's pages, which are no part of the OpenAPI document."""

from fastapi import APIRouter

from habitus.api.console import (
    activity,
    approvals,
    assets,
    audit,
    deliveries,
    dependencies,
    inbox,
    memory,
    playbooks,
    procedures,
    rule_form,
    rules,
    sign_in,
    workflows,
)

router = APIRouter(include_in_schema=False)

for module in (inbox, rules, rule_form, memory, procedures, playbooks, activity, audit):
    router.include_router(module.router)
router.include_router(approvals.router)
router.include_router(dependencies.router)
router.include_router(deliveries.router)
router.include_router(workflows.router)
router.include_router(sign_in.router)
router.include_router(assets.router)
# What a script fetches into a page. These fail with problem documents, as /v1 routes do.
for parts in (inbox.parts, rule_form.parts, activity.parts, dependencies.parts):
    router.include_router(parts)
