"""The transaction of a task's attempt, which also holds its cache key."""

import uuid
from collections import Counter
from typing import Any

from prefect.client.schemas.objects import State
from prefect.results import get_result_store
from prefect.transactions import BaseTransaction, TransactionState

from habitus.client.prefect.states import data_of
from habitus.client.sync_async import Pace

IDLE = "habitus_idle"  # a value of the transaction: a rule gave the result, and no work was done


async def reopen(transaction: Any, pace: Pace) -> None:
    """Undo a failed try, as Prefect does between its own attempts.

    A task that failed inside has rolled the transaction back, and would do so again at the
    commit, which would undo the work of the try that succeeded.
    """
    for child in reversed(transaction.children):
        await pace.call(child.rollback)
    transaction.children.clear()
    if transaction.is_rolled_back():
        transaction.state = TransactionState.ACTIVE
        await pace.call(transaction.begin)  # for the lock that it gave up


def retried_inside(transaction: BaseTransaction) -> bool:
    """Whether a task inside it failed twice. Each of Prefect's attempts leaves a transaction."""
    failed = (c for c in transaction.children if c.is_rolled_back() and not c.on_rollback_hooks)
    return any(count > 1 for count in Counter(child.key for child in failed).values())


def outside_the_cache(result: Any, transaction: BaseTransaction) -> Any:
    """Still stored, for whoever waits for it in another process, but under a key of its own."""
    if not (transaction.key and transaction.write_on_commit):
        return result
    store, key = get_result_store(), uuid.uuid4().hex
    if isinstance(result, State) and not (
        result.state_details.task_run_id or result.state_details.flow_run_id
    ):
        return result.model_copy(update={"data": store.create_result_record(data_of(result), key)})
    return store.create_result_record(result, key)
