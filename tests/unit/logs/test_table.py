import gzip
import unicodedata

import pytest

from habitus.schemas.errors import HabitusError
from habitus.service.importers.logs.model import Step

HEADER = "case:concept:name,concept:name,time:timestamp,org:resource,org:group\n"
ROWS = "NA,Open file,1970-01-01T00:00:01Z,Zoë,desk\n007,Close,1970-01-01T00:00:02Z,Al,desk\n"
CLEAN = HEADER + ROWS
STEPS = [
    Step("NA", "Open file", "Zoë", "desk", 1_000_000),
    Step("007", "Close", "Al", "desk", 2_000_000),
]
SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252 and CRLF": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "gzip with a BOM": gzip.compress(CLEAN.encode("utf-8-sig"), mtime=0),
    "titles": 'sep=;\n"Cases, March\nUser;admin\n\n' + CLEAN.replace(",", ";"),
    "blank rows and a footer": CLEAN.replace("\n", "\n,,,,\n  \n") + "2 rows\n",
    "shouted header": HEADER.upper() + ROWS,
    "spaces": CLEAN.replace(",", " , ").replace("Open file", "Open\u00a0file"),
    "accents apart": unicodedata.normalize("NFD", CLEAN),
    "joined exports": HEADER + ROWS.replace("\n", "\n\ufeff" + HEADER, 1),
    "Disco": "Case ID,Activity,Complete Timestamp,Resource,Role\n" + ROWS,
    "Nitro": "Case ID,Activity,dd-MM-yyyy:HH.mm,Resource,Role\n" + ROWS,
    "bupaR": '"CASE_concept_name","activity_id","timestamp","resource_id","org_group"\n' + ROWS,
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, way):
    log = read(SAVED_AS[way])
    assert (log.steps, log.events, log.cases) == (STEPS, 2, {"NA", "007"})


def test_options_name_the_columns(read):
    log = read(
        "Nr,Was,Wann,Wer,Team\n" + ROWS,
        case="nr",
        step="Was",
        time="Wann",
        actor="Wer",
        role="Team",
    )
    assert log.steps == STEPS


def test_the_role_is_the_events_role_else_its_group_else_default(read):
    log = read(
        "case,activity,time,resource,case:group,org:group,org:role\n"
        "1,a,1,x,no,group,role\n1,a,1,x,no,group,\n1,a,1,x,no,,\n"
    )
    assert [step.role for step in log.steps] == ["role", "group", "default"]


def test_a_plain_role_column_does_not_displace_the_standard_keys(read):
    table = "case,activity,time,org:resource,role,org:group\n1,a,1,x,buyer,desk\n1,a,1,x,buyer,\n"
    assert [step.role for step in read(table).steps] == ["desk", "default"]
    assert [step.role for step in read(table, role="role").steps] == ["buyer", "buyer"]


def test_na_is_a_missing_value_only_in_an_export_from_r(read):
    table = "case,activity,time,resource,org_role,org_group,{}\nNA,a,1,x,NA,desk,1\nNA,b,2,NA,,,2\n"
    log = read(table.format(".order"))
    assert log.steps == [Step("NA", "a", "x", "desk", 1_000_000)]
    assert log.skipped == {"with no actor": 1}
    kept = read(table.format("number")).steps
    assert [(step.actor, step.role) for step in kept] == [("x", "NA"), ("NA", "default")]


def test_the_registration_type_of_bupar_is_a_lifecycle(read):
    log = read("case,activity,time,resource,registration_type\n1,a,1,x,start\n1,a,2,x,complete\n")
    assert [step.time for step in log.steps] == [2_000_000]


def test_other_transitions_and_events_with_no_actor_are_skipped(read):
    log = read(
        "case,activity,time,resource,lifecycle\n"
        "1,a,1,x,START\n1,a,2,x,COMPLETE\n1,b,3,x,In Progress\n2,c,4,,complete\n"
    )
    assert [step.name for step in log.steps] == ["a", "b+In Progress"]
    assert (log.events, len(log.cases)) == (4, 2)
    assert log.skipped == {"with the lifecycle start": 1, "with no actor": 1}


def test_a_date_column_and_a_time_column_are_joined(read):
    log = read("case,activity,Date,Time,resource\n1,a,1970-01-02,00:00:01,x\n")
    assert log.steps[0].time == 86_401_000_000


def test_an_event_with_no_time_stays_in_its_place(read):
    log = read("case,activity,time,resource\n1,a,,x\n2,a,1,x\n1,b,5,x\n1,c,NA,x\n1,d,7,x\n")
    assert [step.time // 1_000_000 for step in log.steps] == [5, 1, 5, 5, 7]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("case,activity,time,clerk\n1,a,1,x", {"actor": "who"}, "for --actor .*clerk"),
        (",patient,handling,time\n1,7,X-ray,1", {}, "it has: patient, handling, time"),
        (CLEAN, {"role": "team"}, "no column 'team' for --role"),
        (CLEAN + "1,a, b,1,x,desk\n", {}, "line 4: 6 fields, but the header has 5"),
        (CLEAN + '1,"a,1,x,desk\n' + ROWS, {}, "line 4: check the quotes"),
        (CLEAN + "1,a,soon,x,desk\n", {}, "line 4: cannot read the time 'soon'"),
        (CLEAN.encode() + ROWS.encode("cp1252"), {}, "line 4: not UTF-8"),
        (HEADER, {}, "no events"),
        ("", {}, "is empty"),
        (bytes(range(256)), {}, "not a process log"),
        ("Dear reader\n", {}, "not a process log"),
        pytest.param("x" * 2**21, {}, "line 1: over the limit", id="endless line"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, content, options, message):
    with pytest.raises(HabitusError, match=message):
        read(content, **options)


def test_names_that_differ_only_in_capitals_are_kept_apart_and_pointed_out(read):
    log = read(CLEAN + ROWS.replace("Al", "AL"))
    assert log.notes == {"actors kept apart by capitals alone, such as 'AL' and 'Al'": 1}
