import pytest

from habitus.local.processes import Command, Failed, Log, Processes
from habitus.local.tools import Tools, first_suitable, version_of
from habitus.schemas.errors import HabitusError


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("says", "version"),
    [
        ("openjdk 17.0.15 2025-04-15", (17, 0, 15)),
        ("openjdk 25 2025-09-16 LTS", (25,)),
        ("\x1b[1mApache Maven 3.8.7\x1b[m", (3, 8, 7)),
        ("postgres (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)", (15, 18)),
        ("postgres (PostgreSQL) 18beta1", (18,)),
        ("Redis server v=7.0.15 sha=00000000:0 malloc=jemalloc-5.3.0 bits=64", (7, 0, 15)),
        ("no such thing", None),
    ],
)
def test_versions_are_read_as_each_program_prints_them(tmp_path, says, version):
    assert version_of(program(tmp_path / "tool", f"echo '{says}'")) == version


def test_missing_broken_and_old_programs_are_passed_over(tmp_path):
    candidates = [
        tmp_path / "missing",
        program(tmp_path / "broken", "echo tool 9; exit 1"),
        program(tmp_path / "old", "echo tool 6.2"),
        program(tmp_path / "new", "echo tool 7.0"),
    ]

    assert first_suitable(candidates, lambda version: version >= (7,)).name == "new"


def test_a_download_cut_short_starts_afresh_and_a_whole_one_is_kept(tmp_path):
    tools = Tools(tmp_path / "tools", Processes(tmp_path))

    def fetch(script):
        return tools.fetch("kit", "the kit", Command(["/bin/sh", "-c", script]), tmp_path)

    with pytest.raises(Failed, match="could not fetch the kit: no route"):
        fetch("mkdir kit; touch kit/half; echo no route; exit 1")
    kit = fetch("mkdir kit; touch kit/whole")

    assert fetch("exit 1") == kit
    assert [path.name for path in kit.glob("[!.]*")] == ["whole"]


def test_a_path_too_long_for_a_package_is_refused_before_any_download(tmp_path):
    tools = Tools(tmp_path / ("x" * 250), Processes(tmp_path))

    with pytest.raises(HabitusError, match="shorten HABITUS_HOME"):
        tools.conda("postgresql", "17", anchored=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it wrote nothing"),
        ("starting\nhabitus: no such topic\nstopping\n", "no such topic"),
        ("[INFO] BUILD FAILURE\n[ERROR] no jar\n[ERROR] Re-run with -X\n", "no jar"),
        ("a.BError: outer\n\tat a.B\nCaused by: a.C: inner\n\t... 9 more\n", "a.C: inner"),
        ("Bad option\nError: Could not create the Java Virtual Machine.\nError: bye", "Bad option"),
        (
            "LOG: bind: Address already in use\nFATAL: no socket",
            "LOG: bind: Address already in use",
        ),
        ('Traceback:\n  File "a.py"\nKeyError: 1\nexiting\n', "KeyError: 1"),
    ],
)
def test_the_cause_is_the_most_telling_line_of_a_log(tmp_path, text, cause):
    (tmp_path / "log").write_text(text)

    assert Log(tmp_path / "log", 0).cause() == cause
