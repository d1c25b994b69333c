"""The tests' DAGs. Their tasks call the tests' vendor, which answers as it is told to."""

import json
import os
import signal
import sys
import time
from datetime import timedelta
from urllib.error import HTTPError
from urllib.request import urlopen

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.sensors.date_time import DateTimeSensorAsync
from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
from airflow.sdk import BaseOperator, RetryDecision, RetryPolicy, TaskGroup, dag, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from airflow.sdk.log import mask_secret

AT_ONCE = timedelta(0)


def call(name):
    with urlopen(f"{os.environ['VENDOR_URL']}/{name}", timeout=200) as reply:
        return json.load(reply)


def calling(name, **options):
    return task(task_id=name, **options)(lambda: call(name))()


def noting(name):
    return lambda context: call(name)


class GiveUp(RetryPolicy):
    def evaluate(self, exception, try_number, max_tries, context=None):
        call("policy")
        return RetryDecision.fail()


class Job(BaseOperator):
    def __init__(self, **options):
        super().__init__(**options)
        self.cluster_conn_id = "spark"

    def execute(self, context):
        call("submit")
        self.defer(trigger=TimeDeltaTrigger(AT_ONCE), method_name="collect")

    def collect(self, context, event=None):
        return call("collect")


@dag
def steering():
    """Each way in which a task may end."""

    @task
    def refuses():
        raise AirflowFailException("never again")

    @task
    def skips():
        raise AirflowSkipException

    @task(execution_timeout=timedelta(seconds=0.2))
    def overruns():
        time.sleep(60)

    @task
    def exits():
        sys.exit(3)

    @task.branch
    def chooses():
        return "left"

    @task.sensor(mode="reschedule", poke_interval=0)
    def polls():
        return call("poll")

    @task
    def doubles(number):
        return call(f"double/{number}") and 2 * number

    refuses(), skips(), overruns(), exits(), polls(), doubles.expand(number=[1, 2])
    chooses() >> [EmptyOperator(task_id="left"), EmptyOperator(task_id="right")]
    callbacks = {f"on_{when}_callback": noting(when) for when in ("execute", "retry", "success")}
    calling("stumbles", retries=1, retry_delay=AT_ONCE, **callbacks)
    calling("quits", retries=2, retry_policy=GiveUp(), on_failure_callback=noting("failure"))
    Job(task_id="job")
    DateTimeSensorAsync(task_id="dawns", target_time="2020-01-01T00:00:00Z", end_from_trigger=True)


@dag
def retried():
    calling("mail_late", on_retry_callback=noting("mail_late/retry"))
    calling("mail_own", retries=1, retry_delay=AT_ONCE)
    calling("mail_dead")
    calling("mail_final", retry_policy=GiveUp())
    calling("post_lost")
    calling("post_refused")


@dag
def payments():
    @task(on_execute_callback=noting("paying"))
    def bank_pay(amount, iban):
        return call(f"pay/{amount}") and "the receipt"

    with TaskGroup("europe"):
        bank_pay.partial(iban="DE02").expand(amount=[50, 5000, 7000])


@dag(user_defined_macros={"call": call})
def repriced():
    BashOperator(task_id="shop_buy", bash_command="echo {{ call('price') }}")


@dag
def refund():
    calling("desk_refund")


@dag
def limited():
    @task
    def erp_sync(number):
        if call("erp") == "die":
            os.kill(os.getpid(), signal.SIGKILL)

    erp_sync.expand(number=[1, 2, 3])


@dag
def paced():
    @task
    def sms_send(number):
        call("sms")

    sms_send.expand(number=[1, 2])


@dag
def protected():
    calling("crm_fetch", retries=1)


@dag
def stopped():
    halted = calling("halt_here", retries=1)
    halted >> [calling("after_halt"), calling("cleans_up", trigger_rule="all_done")]
    calling("beside_first") >> calling("beside_second")


@dag
def finished_early():
    calling("left_out")
    calling("enough_now") >> calling("never_reached", trigger_rule="all_done")


@dag
def replaced():
    @task
    def geo_find(city):
        return call(f"geo/{city}")

    @task
    def vault_read():
        mask_secret("hunter2-secret")
        try:
            call("vault")
        except HTTPError as error:
            raise ValueError("hunter2-secret is wrong") from error

    first, second = geo_find("Oslo"), geo_find("Bern")
    first >> second
    vault_read()


@dag
def rerun():
    calling("shaky")


@dag
def interrupted():
    BashOperator(task_id="batch_job", bash_command="sleep 200")


@dag
def misnamed():
    calling("anything")


@dag
def excluded():
    calling("halt_here")


for make in (
    *(steering, retried, payments, repriced, refund, limited, paced, protected, stopped),
    *(finished_early, replaced, rerun, interrupted, misnamed, excluded),
):
    make()
