"""A file that cannot be used gets one line that names the cause, and comes to no harm."""

import os
import resource
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from habitus.cli import main
from habitus.client import Habitus
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.storage.sqlite.file import SqliteFile
from tests.support.embedded import printed
from tests.support.mixture import rows_of

BACKUP = Path(__file__).parents[1] / "frozen" / "0.1.0.backup"
STEP = {"type": "step-started", "uow_id": "u", "step": {"id": "pay"}}
# The limit lets no file grow, and the write-ahead log has to.
ON_A_FULL_DISK = """
import logging, resource, sys
from habitus.cli import main
from habitus.client import Habitus, Unanswered
logging.basicConfig(stream=sys.stdout, format="%(message)s")
habitus = Habitus("ada", patience_seconds=0.3, breaker_seconds=0)
step = {"type": "step-started", "uow_id": "u", "step": {"id": "a"}}
assert habitus.decide({**step, "id": "before"})

limit = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (1, limit[1]))
assert habitus.decide({**step, "id": "decided"}) is None
habitus.publish({**step, "id": "published"})
assert not habitus.flush()
assert habitus.step("crm", "get")(lambda: 5)() == 5
try:
    habitus.step("bank", "pay", approval=True)(lambda: sys.exit("paid"))()
except Unanswered:
    pass
sys.stderr = sys.stdout
assert main.run(["rules", "shadow-mode", "on"]) == 1

resource.setrlimit(resource.RLIMIT_FSIZE, limit)
assert habitus.flush() and habitus.decide({**step, "id": "after"})
"""


def sql(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        for statement in statements:
            connection.execute(statement)


def ours(path):
    with closing(SqliteFile(path)) as file, file.reading():
        return path


def cut_short(path):
    path.write_bytes(ours(path).read_bytes()[:10_000])


def overwritten(path):
    whole = ours(path).read_bytes()
    path.write_bytes(whole[:4096] + b"\xff" * (len(whole) - 4096))


FOREIGN = "is not a habitus database"
WRONG = {
    "text": (lambda path: path.write_text("notes\n" * 200), FOREIGN),
    "one byte": (lambda path: path.write_text("\n"), FOREIGN),
    "another program's": (lambda path: sql(path, "CREATE TABLE state (a)"), FOREIGN),
    "another's, with a log": (
        lambda path: sql(path, "PRAGMA journal_mode=WAL", "PRAGMA application_id=7"),
        FOREIGN,
    ),
    "a folder": (Path.mkdir, FOREIGN),
    "a stack's backup": (lambda path: path.write_bytes(BACKUP.read_bytes()), FOREIGN),
    "a later release's": (lambda path: sql(ours(path), "PRAGMA user_version=99"), "later release"),
    "cut short": (cut_short, "damaged"),
    "overwritten": (overwritten, "damaged"),
    "no folder": (lambda path: path.parent.rmdir(), "folder does not exist"),
}


@pytest.fixture
def refused(capfd, monkeypatch):
    """Checks every way in."""
    monkeypatch.setattr("habitus.cli.commands.processes.log_to_stderr", lambda level: None)
    monkeypatch.setattr("habitus.cli.commands.mcp.log_to_stderr", lambda level: None)
    monkeypatch.setattr("uvicorn.Server.run", pytest.fail)

    def check(path, cause):
        with pytest.raises(HabitusError, match=cause):
            Habitus("ada", database=path)
        for arguments in (["rules", "list"], ["serve"], ["worker"], ["mcp", "--user=ada"]):
            assert main.run([*arguments, "--database", str(path)]) in (1, 2)
            (line,) = capfd.readouterr().err.splitlines()
            assert line.startswith(f"habitus: {path.parent}") and cause in line

    return check


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("kind", WRONG)
def test_a_wrong_file_is_named_and_left_as_it_was(tmp_path, refused, kind):
    (make, cause), path = WRONG[kind], tmp_path / "folder" / "file"
    path.parent.mkdir()
    make(path)
    before = contents(tmp_path)
    refused(path, cause)
    assert contents(tmp_path) == before


@contextmanager
def not_as_root():
    """Root may write to anything."""
    user = os.getuid()
    os.setresuid(user or 65534, user or 65534, user)
    try:
        yield
    finally:
        os.setresuid(user, user, user)


@pytest.mark.parametrize(("folder_mode", "file_mode"), [(0o777, 0o444), (0o555, 0o666)])
def test_a_read_only_file_or_folder_is_refused_at_once(refused, folder_mode, file_mode):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        refused(folder / "no" / "file", "folder")  # the other user may be unable to import
        ours(folder / "file").chmod(file_mode)
        folder.chmod(folder_mode)
        with not_as_root():
            refused(folder / "file", "is read-only")
        assert list(folder.iterdir()) == [folder / "file"]


def test_a_file_that_is_removed_while_it_is_open_acknowledges_nothing(deployment, caplog):
    with Habitus("ada", database=deployment.path) as habitus:
        assert habitus.decide(STEP)
        deployment.path.unlink()
        assert habitus.decide(STEP) is None and not habitus.flush()
    assert "was removed or replaced" in caplog.text


def test_a_file_that_stays_locked_is_said_to_be(deployment, open_story):
    impatient = SqliteFile(deployment.path, wait_seconds=0.05)
    locked = pytest.raises(Unavailable, match="another process has kept it locked")
    with open_story().file.writing(), closing(impatient), locked, impatient.writing():
        pass


def test_on_a_full_disk_steps_run_no_approval_passes_and_the_buffer_arrives_later(deployment):
    *logged, of_the_command = printed(deployment.python(ON_A_FULL_DISK)).splitlines()
    for line in (logged[0], of_the_command):
        assert str(deployment.path) in line and "the disk is full" in line
    commands = deployment.outputs("rule-commands")
    ids = [command["event_id"] for command in commands]
    assert ids[:3] == ["before", "decided", "published"] and ids[-1] == "after"
    assert len(set(ids)) == len(ids) and "approve" not in {c["verdict"] for c in commands}


def test_wherever_the_room_ends_nothing_is_half_applied(deployment, open_story):
    story, neighbour = open_story(), open_story()
    lessons = [{"key": f"key{n}", "value": "v" * 900} for n in range(20)]
    for room in range(100):
        neighbour.started("read", user_id="bo")
        before = rows_of(deployment), deployment.sql("SELECT * FROM log")
        ((pages,),) = deployment.sql("PRAGMA page_count")
        with story.file.writing() as connection:
            connection.execute(f"PRAGMA max_page_count={pages + room}")
        try:
            ended = story.end("long", id="once", role_id="buyer", insights=lessons)
            break
        except Unavailable as error:
            assert "the disk is full" in str(error)
        assert (rows_of(deployment), deployment.sql("SELECT * FROM log")) == before
    assert room > 5 and len(ended.of("memory-changed")) == 20


def test_a_server_on_a_full_disk_says_so_and_goes_on_when_there_is_room(deployment):
    server = deployment.start_api()
    with deployment.as_new_tenant() as live:
        live.started("a")
        limit = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (1, limit[1]))
        event = {**STEP, "id": "e", "user_id": "ada"}
        for path in ("/v1/decide", "/v1/events"):
            answer = live.http.post(path, json=event)
            assert answer.status_code == 503 and "the disk is full" in answer.json()["detail"]
        assert live.http.get("/v1/users/ada/rules").is_success
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, limit)
        assert live.http.post("/v1/decide", json=event).json()["verdict"] == "proceed"
