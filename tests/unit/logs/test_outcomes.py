"""Tables of jobs and tasks, which say how each step went and seldom who took it."""

import pytest

from habitus.schemas.errors import HabitusError
from habitus.service.importers.logs.model import SECOND

AIRFLOW = """dag_id,run_id,task_id,state,try_number,start_date,end_date,error
etl,r1,load,success,2,1970-01-01 00:05:00,1970-01-01 00:05:30,
etl,r1,load,failed,1,1970-01-01 00:00:10,1970-01-01 00:00:12,HTTPError: 503 Server Error
mail,r1,send,failed,3,1970-01-01 00:00:20,1970-01-01 00:00:50,Read timed out
mail,r1,file,upstream_failed,0,,,
etl,r2,load,running,1,1970-01-01 00:09:00,,
"""
JOBS = "case,activity,time,resource,status\n1,a,1,x,{}\n1,b,2,x,{}\n"


def story(step):
    return [
        (
            one.type.removeprefix("step-"),
            one.attempt,
            one.time // SECOND,
            (one.error or {}).get("code"),
        )
        for one in step.later_events
    ]


def test_airflows_table_needs_no_option(read):
    log = read(AIRFLOW)
    load, send, running = log.steps
    assert (load.case, load.time) == ("etl/r1", 10 * SECOND)
    assert story(load) == [
        ("failed", 1, 12, "503"),
        ("started", 2, 300, None),
        ("completed", 2, 330, None),
    ]
    assert story(send) == [
        ("failed", 2, 20, None),
        ("started", 3, 20, None),
        ("failed", 3, 50, "TIMEOUT"),
    ]
    assert story(running) == []
    statuses = {case: ending.status for case, ending in log.endings.items()}
    assert statuses == {"etl/r1": "COMPLETED", "mail/r1": "FAILED", "etl/r2": None}
    assert (log.events, log.skipped, log.attributes.keys()) == (
        5,
        {"whose step did not run": 1},
        {"dag_id"},
    )


def test_a_log_with_actors_has_its_outcomes_read_only_if_that_is_asked(read):
    unasked = read(JOBS.format("ok", "failed"))
    assert (unasked.endings, unasked.unread_outcomes) == ({}, "--outcome status")
    assert not any(step.later_events for step in unasked.steps)
    assert read(JOBS.format("ok", "failed"), outcome="status").endings["1"].status == "FAILED"


@pytest.mark.parametrize(
    ("cells", "why"),
    [(("failed", "failed"), "the same for all steps"), (("Texas", "ok"), "not all of its values")],
)
def test_a_column_is_not_taken_for_outcomes_by_its_name_alone(read, cells, why):
    log = read(JOBS.format(*cells).replace(",x,", ",,"))
    assert not log.endings
    assert why in log.warnings[0]


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        ("ok", "True", "False"),
        ("is_error", "0", "1"),
        ("exit_code", "0", "137"),
        ("http", 200, 404),
    ],
)
def test_the_ways_to_write_an_outcome(read, header, good, bad):
    log = read(JOBS.format(good, bad).replace("status", header), outcome=header)
    assert [story(step)[0][0] for step in log.steps] == ["completed", "failed"]


@pytest.mark.parametrize(
    ("header", "cell"),
    [("took", "90"), ("took_ms", "90000"), ("took", "0 days 00:01:30"), ("took", '"90,0"')],
)
def test_a_duration_a_dependency_and_an_effect(read, header, cell):
    table = f"case,step,end,{header},status,host,verb\n1,pay,1970-01-01 00:02,{cell},ok,bank,POST\n"
    (step,) = read(table, duration=header, dependency="host", effect="verb").steps
    assert (step.name, step.plugin, step.effect) == ("bank_pay", "bank", "write")
    assert (step.time, story(step)) == (30 * SECOND, [("completed", 1, 120, None)])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (JOBS.format("ok", "meh"), {"outcome": "status"}, "line 3: cannot read the outcome 'meh'"),
        (JOBS.format(1, 0), {"outcome": "status"}, "line 2: cannot read the outcome '1'"),
        (JOBS.format("ok", "ok"), {"attempt": "resource"}, "line 2: cannot read the attempt 'x'"),
        (JOBS.format("ok", "ok"), {"error": "why"}, "no column 'why' for --error"),
        ("case,step,time,n\n1,a,1,1\n", {"attempt": "n"}, "name it with --outcome"),
        ("<log/>", {"outcome": "status"}, "--outcome is for CSV and Parquet"),
    ],
)
def test_what_cannot_be_read_is_refused(read, content, options, message):
    with pytest.raises(HabitusError, match=message):
        read(content, **options)


def test_a_column_that_nobody_named_does_not_stop_the_import(read):
    log = read("case,step,time,status,method,duration\n1,pay,1,ok,card,long\n")
    assert (story(log.steps[0]), log.attributes["method"]) == (
        [("completed", 1, 1, None)],
        {"1": "card"},
    )
    assert "duration is not read as the duration" in log.warnings[0]
