import json

import pytest

from habitus.schemas.errors import HabitusError


def table(columns, *cells, separator=";"):
    """A case of one step for each of `cells`."""
    rows = [["case", "activity", "time", "resource", *columns.split("|")]]
    rows += [[f"c{n}", "a", "2025-01-01", "ada", *cell.split("|")] for n, cell in enumerate(cells)]
    return "\n".join(separator.join(f'"{cell}"' for cell in row) for row in rows)


def values(log):
    return {name: list(by_case.values()) for name, by_case in log.attributes.items()}


@pytest.mark.parametrize(
    "cells",
    [
        ("1234.5", "-20", "1000000"),
        ("1,234.50", "(20)", "1,000,000"),
        ("1.234,50 €", "20-", "1.000.000"),
        ("$1,234.5", "-$20", "10,00,000"),
        ("1\u202f234,5", "\u221220", "1 000 000"),
        ("CHF 1'234.50", " -20 ", "1.0E6"),
    ],
)
def test_numbers_are_read_however_they_are_written(read, cells):
    assert values(read(table("amount", *cells))) == {"amount": [1234.5, -20, 1_000_000]}


def test_a_number_that_could_be_either_is_settled_by_the_file_or_an_option(read):
    doubtful = table("amount", "950", "1.200")
    assert values(read(doubtful, decimal_mark=",")) == {"amount": [950, 1200]}
    assert values(read(table("amount|fee", "950|0,5", "1.200|1")))["amount"] == [950, 1200]
    assert values(read(table("amount", "950", "1.200", separator=",")))["amount"] == [950, 1.2]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("950", "1,200"), "line 3: amount '1,200' could have decimals or thousands"),
        (("1.5", "2.5", "3,5"), "line 4: amount '3,5' is no number with '.' before"),
    ],
)
def test_numbers_are_never_guessed(read, cells, message):
    log = read(table("amount", *cells))
    assert not log.attributes
    assert message in log.warnings[0]
    with pytest.raises(HabitusError, match=message):
        read(table("amount", *cells), attributes=("amount",))


def test_remarks_among_amounts_are_missing_values_with_a_note(read):
    log = read(table("amount", *(f"{n},5" for n in range(20)), *["open"] * 5, "", "N/A"))
    assert values(log) == {"amount": [n + 0.5 for n in range(20)]}
    assert log.notes == {"cases with no number for amount, such as 'open' on line 22": 5}


def test_labels_have_one_spelling_and_codes_stay_text(read):
    log = read(table("by|rush|code|area", "Web|TRUE|007|NA", "WEB |false|12|", "Web||12|null"))
    assert values(log) == {
        "by": ["Web"] * 3,
        "rush": [True, False],
        "code": ["007", "12", "12"],
        "area": ["NA"],
    }


def test_what_is_no_attribute_is_left_out_with_its_reason(read):
    columns = "|Variant|invoice|order|customerId|due|paid_at|Final status|total|sum due|vip|late"
    cells = [
        f"{n}|v{n % 2}|F-{n}|{500 + n}|{n % 20 * 7}|3 March 2025|{1_700_000_000 + 99 * n}|ok"
        f"|{n * 31}|{n * 31}|{n == 1}|{n == 2}"
        for n in range(60)
    ]
    log = read(table(columns, *cells))
    assert list(log.attributes) == ["late", "total", "vip"]
    assert log.left_out == {
        **dict.fromkeys(["invoice", "order", "customerId"], "identifiers"),
        **dict.fromkeys(["due", "paid_at"], "times"),
        "Final status": "outcomes",
        "sum due": "copies of total",
    }


def test_the_limits_are_the_cores(read):
    columns = "|".join(f"x{n:02}" for n in range(33))
    log = read(table(f"{columns}|essay", "v|" * 33 + "e" * 101))
    assert len(log.attributes) == 32
    assert log.left_out == {"x32": "over the limit of 32", "essay": "too long"}


OUT_OF_ORDER = """case,activity,time,resource,kind,cost,reason,(case) size
1,b,2025-01-02,bo,new,9,late,4
1,a,2025-01-01,ada,NEW,5,,
2,a,2025-01-01,ada,,6,,
2,b,2025-01-02,bo,old,7,,
"""


def test_a_column_counts_if_it_is_constant_and_known_at_the_start(read):
    log = read(OUT_OF_ORDER)
    assert values(log) == {"kind": ["NEW", "old"], "size": [4]}
    assert log.left_out == {
        "cost": "changing within a case",
        "reason": "known only after the first step",
    }


def test_any_column_may_be_named_and_gives_its_earliest_value(read):
    log = read(OUT_OF_ORDER, attributes=("COST", "resource", "(case) size"))
    assert values(log) == {"cost": [5, 6], "resource": ["ada", "ada"], "size": [4]}
    assert not read(OUT_OF_ORDER, attributes=()).attributes
    with pytest.raises(HabitusError, match=r"no column 'price' for --attribute \(it has: .*cost"):
        read(OUT_OF_ORDER, attributes=("price",))


XES = """<log><trace><string key="concept:name" value="1"/><float key="amount" value="1.250"/>
<boolean key="rush" value="1"/><date key="due" value="2025-02-01T00:00:00Z"/>
<string key="group" value="north"/><int key="variant-index" value="3"/>
<event><string key="concept:name" value="a"/><string key="org:resource" value="ada"/>
<string key="lifecycle:transition" value="start"/><int key="items" value="2"/></event>
<event><string key="concept:name" value="a"/><string key="org:resource" value="ada"/>
<string key="impact" value="low"/><float key="amount" value="9"/></event>
<event><string key="concept:name" value="b"/><string key="org:resource" value="bo"/>
<string key="impact" value="high"/></event></trace></log>"""
PM4PY = """case:concept:name,concept:name,org:resource,time:timestamp,lifecycle:transition,\
case:amount,case:rush,case:due,case:group,items,impact,amount,@@index
1,a,ada,,start,1.25,True,2025-02-01,north,2.0,,,0
1,a,ada,,,1.25,True,2025-02-01,north,,low,9,1
1,b,bo,,,1.25,True,2025-02-01,north,,high,,2
"""
BUPAR = """"CASE_concept_name","activity_id","timestamp","resource_id","CASE_amount","CASE_rush",\
"CASE_group","items","impact","area","activity_instance_id",".order"
"1","a",2025-01-01,"ada",1.25,TRUE,"north",2,"low",NA,"1",1
"""


@pytest.mark.parametrize("content", [XES, PM4PY, BUPAR], ids=["XES", "pm4py", "bupaR"])
def test_the_formats_agree_on_the_traces_attributes_and_else_the_first_events(read, content):
    expected = {"amount": 1.25, "rush": True, "group": "north", "items": 2, "impact": "low"}
    assert values(read(content)) == {name: [value] for name, value in expected.items()}


def test_a_column_that_holds_the_actor_is_no_attribute(read):
    assert "group" not in read(XES, actor="group").attributes


def test_a_chat_run_has_only_the_attributes_that_are_named_and_never_its_reward(read):
    call = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "find"}}]}
    run = json.dumps({"messages": [call], "reward": 0, "status": "x", "info": {"tier": "gold"}})
    assert not read(run).attributes
    assert values(read(run, attributes=("info.tier",))) == {"info.tier": ["gold"]}
    for path, message in (("reward", "how a run ended"), ("info", "no run has a text or number")):
        with pytest.raises(HabitusError, match=message):
            read(run, attributes=(path,))
