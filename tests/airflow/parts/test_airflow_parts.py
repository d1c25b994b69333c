"""What needs Airflow's task SDK, but none of its processes. Run in Airflow's own environment."""

from datetime import timedelta
from email.message import Message
from urllib.error import HTTPError

import pytest
from airflow.sdk import DAG, BaseOperator, RetryAction, RetryDecision, RetryPolicy, TaskGroup, task
from airflow.sdk._shared.secrets_masker import _secrets_masker
from airflow.sdk.exceptions import AirflowException, AirflowNotFoundException, AirflowSensorTimeout

from habitus.client import Step
from habitus.client.airflow import HabitusPlugin, default_step, inputs, outcomes
from habitus.client.airflow.policy import HabitusRetryPolicy
from habitus.client.failures import describe_failure
from habitus.client.serialization import pack, unpack


def operator(task_id, **attributes):
    made = BaseOperator(task_id=task_id)
    vars(made).update(attributes)
    return made


def test_the_plugin_adds_nothing_until_it_is_enabled(monkeypatch):
    monkeypatch.setattr(HabitusPlugin, "listeners", [])
    monkeypatch.delenv("AIRFLOW__HABITUS__ENABLED", raising=False)
    HabitusPlugin.on_load()
    assert HabitusPlugin.listeners == []
    monkeypatch.setenv("AIRFLOW__HABITUS__ENABLED", "true")
    HabitusPlugin.on_load()
    assert len(HabitusPlugin.listeners) == 1


def test_a_tasks_dependency_is_its_connection_or_else_the_start_of_its_name():
    with DAG("any"), TaskGroup("europe"):
        tasks = [
            operator("bank_pay__2"),
            operator("stripe_charge", http_conn_id="stripe", method="post"),
            operator("balance", http_conn_id="stripe", method="GET"),
            operator("copy_orders", s3_conn_id="s3", sql_conn_id="erp", method="POST"),
            operator("report", conn_id=None),
        ]
    assert [default_step(one) for one in tasks] == [
        Step("bank", "pay"),
        Step("stripe", "charge", effect="write"),
        Step("stripe", "balance", effect="read"),
        Step("copy", "orders"),
        Step("report", "run"),
    ]


class Says(RetryPolicy):
    def __init__(self, decision):
        self.decision = decision

    def evaluate(self, exception, try_number, max_tries, context=None):
        return self.decision or 1 / 0


@pytest.mark.parametrize(
    ("options", "wanted", "delay"),
    [
        ({}, 5, None),
        ({}, 90, 90),
        ({"retry_exponential_backoff": 2}, 110, None),
        ({"retry_exponential_backoff": 2}, 130, 240),
        ({"retry_exponential_backoff": 2, "max_retry_delay": 100}, 110, 110),
        ({"retry_policy": Says(RetryDecision.retry(timedelta(seconds=2)))}, 5, 5),
        ({"retry_policy": Says(RetryDecision.retry(timedelta(seconds=200)))}, 90, 200),
        ({"retry_policy": Says(None)}, 90, 90),
    ],
)
def test_a_rule_never_brings_a_try_forward(options, wanted, delay):
    policy = HabitusRetryPolicy(BaseOperator(task_id="any", retry_delay=60, **options))
    policy.wanted = timedelta(seconds=wanted)
    decision = policy.evaluate(ValueError(), try_number=2, max_tries=3)
    assert decision.action is not RetryAction.FAIL
    assert decision.retry_delay == (delay and timedelta(seconds=delay))


def test_rules_see_arguments_by_name_and_no_secret():
    _secrets_masker().add_mask("hunter2-secret")

    @task
    def pay(amount, url, currency="EUR", ds=None, ti=None): ...

    with DAG("any"):
        paying = pay(5000, "https://bank.example/?key=hunter2-secret").operator
    context = {"ds": "2026-01-31", "ti": object(), "params": {"region": "eu"}}
    first, second = (inputs.inputs_of(paying, context) for _ in range(2))
    assert [first[name] for name in ("amount", "currency", "ds")] == [5000, "EUR", "2026-01-31"]
    assert first["params"] == {"region": "eu"} and "hunter2" not in str(first)
    assert first["url"] != second["url"] and first["ti"] != second["ti"]  # so no cache is misled
    assert inputs.digest_of(first, [*first]) == inputs.digest_of(second, [*first])
    assert inputs.digest_of(first | {"amount": 1}, [*first]) != inputs.digest_of(first, [*first])

    for result in ({"login": "hunter2-secret", "rows": 3}, "hunter2-secret"):
        sent = pack(inputs.without_secrets(result), None)
        assert "hunter2" not in str(sent)
        with pytest.raises(ValueError, match="only a part"):
            unpack(sent, None)


def test_codes_of_airflows_own_errors():
    errors = AirflowException("503:Service Unavailable"), AirflowSensorTimeout(), KeyError("503:")
    assert [outcomes.code_of(error) for error in errors] == ["503", "SENSOR_GAVE_UP", None]


def test_the_status_that_airflow_gives_its_errors_is_not_a_dependencys():
    wrapped = AirflowException("the upload failed")
    wrapped.__cause__ = HTTPError("", 429, "Too Many Requests", Message(), None)
    errors = AirflowException("Bash command failed."), AirflowNotFoundException(), wrapped
    codes = [describe_failure(error)["code"] for error in errors]
    assert codes == ["AirflowException", "AirflowNotFoundException", "429"]


def test_a_halted_run_is_known_also_if_it_has_left_its_session(monkeypatch):
    """As it has under `dag.test()`."""
    from airflow import settings
    from airflow.models import import_all_models
    from airflow.models.dagrun import DagRun
    from sqlalchemy import create_engine
    from sqlalchemy.orm import sessionmaker

    from habitus.client.airflow.database import was_halted

    import_all_models()
    engine, task_of = create_engine("sqlite://"), "dag_id, run_id, task_id, map_index"
    with engine.begin() as sql:
        sql.exec_driver_sql(f"create table task_instance ({task_of}, state)")
        sql.exec_driver_sql(f"create table xcom ({task_of}, key)")
        for run_id in ("halted", "broken"):
            sql.exec_driver_sql(
                "insert into task_instance values ('d', ?, 'pay', 0, 'failed')", (run_id,)
            )
        sql.exec_driver_sql("insert into xcom values ('d', 'halted', 'pay', 0, 'habitus_halt')")
    monkeypatch.setattr(settings, "NonScopedSession", sessionmaker(engine))
    runs = [DagRun(dag_id="d", run_id=run_id) for run_id in ("halted", "broken")]
    assert list(map(was_halted, runs)) == [True, False]
