"""Scenes about whose result a task gets: from Prefect's cache, a rule's cache, or a fallback."""

import uuid
from types import FunctionType

from prefect import task
from prefect.cache_policies import INPUTS, TASK_SOURCE
from prefect.results import get_result_store
from prefect.tasks import task_input_hash
from prefect.transactions import transaction

from habitus.client import Step
from tests.support.clients import Busy, Flaky, retry, rule
from tests.support.prefect_stage import Scenes, verdict

SCENES = scene = Scenes()


def fallback(pattern, **params):
    return rule("use_fallback_plugin", pattern, "fallback", params, error_pattern="503")


def twins():
    """Two functions with one name, whose source is in no file, as in a notebook."""
    return [
        FunctionType(function.__code__.replace(co_filename="<cell>"), {})
        for function in (lambda order: order.upper(), lambda order: order + "!")
    ]


@scene("Prefect's key by code", cache_key_fn=task_input_hash)
@scene("Prefect's key by source", cache_policy=TASK_SOURCE + INPUTS)
def prefects_keys(stage, **options):
    order = f"a{uuid.uuid4().hex}"
    tasks = [stage.task("text_edit", twin, **options).with_options(retries=1) for twin in twins()]
    bare = [task(twin).task_key for twin in twins()]
    results = stage.play(lambda: [edit(order) for edit in tasks])["result"]
    return [results == [order.upper(), order + "!"], [edit.task_key for edit in tasks] == bare]


GUESS = rule("data_fallback", "stock_*", "fallback", {"default": "guess"})


@scene("a default is not cached", one=GUESS, errors=[])
@scene("a fallback's result is not cached", one=fallback("stock_*", plugin="mirror"), errors=[Busy])
def stand_in(stage, one, errors):
    (saved,) = stage.rules(one)
    flaky, order = Flaky(*errors), uuid.uuid4().hex
    stage.task("mirror_check", lambda order: "guess")
    check = stage.task("stock_check", lambda order: flaky(), cache_policy=INPUTS)

    def orders():
        first = check(order, return_state=True)
        stored = get_result_store().read(first.data.metadata.storage_key).result
        stage.rules(one | {"id": saved["id"], "status": "inactive"})
        return [first.result(), stored, check(order), check(order, return_state=True).name]

    return stage.play(orders)["result"]


@scene("a fallback's write is cached")
def written(stage):
    stage.describe(Step("bank", "pay", effect="write"))
    stage.rules(fallback("bank_*", plugin="card", repeat_writes=True))
    flaky, order = Flaky(Busy()), uuid.uuid4().hex
    stage.task("card_pay")
    pay = stage.task("bank_pay", lambda order: flaky(), cache_policy=INPUTS)
    return [len(stage.play(lambda: [pay(order), pay(order)])["ran"]), flaky.calls]


def tasks_for(stage, customer):
    return [
        stage.task("shop_orders", lambda: f"{customer}'s orders"),
        stage.task("shop_invoices", lambda: Flaky(Busy())()),
        stage.task("archive_invoices", lambda: f"{customer}'s invoices"),
    ]


@scene("tasks of one name")
def one_name(stage):
    stage.rules(rule("cache_result", "shop_orders", "cache", {"ttl_seconds": 60}))
    stage.rules(fallback("shop_invoices", plugin="archive"))
    ada, bob = tasks_for(stage, "ada"), tasks_for(stage, "bob")
    results = stage.play(lambda: [ada[0](), bob[0](), ada[0](), ada[1](), bob[1]()])["result"]
    return [results, stage.habitus.verdicts().count("use_cached")]


@scene("a skipped task is not rolled back")
def not_rolled_back(stage):
    stage.rules(verdict("skip", "bank_pay"))
    pay, reserve = stage.task("bank_pay"), stage.task("stock_reserve")
    pay.on_rollback(lambda _: stage.ran.append("refund"))
    reserve.on_rollback(lambda _: stage.ran.append("release"))

    def orders():
        with transaction():
            reserve()
            pay()
            raise ValueError

    return [stage.play(orders)["ran"], stage.reports()]


@scene("a retry commits")
def commits(stage):
    stage.rules(retry("shop_*"))
    reserve, weigh = stage.task("stock_reserve"), task(Flaky(Busy()))
    reserve.on_rollback(lambda _: stage.ran.append("release"))
    reserve.on_commit(lambda _: stage.ran.append("commit"))
    pack = stage.task("shop_pack", lambda: [reserve(), weigh()][1])

    def orders():
        with transaction():
            return pack()

    return stage.play(orders)
