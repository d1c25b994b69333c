"""`habitus replay`, `backup` and `restore` on an SQLite file."""

import json
import sqlite3
import stat
import threading
from pathlib import Path
from unittest.mock import patch

import pytest

from habitus.drivers.embedded import rebuilding, retention
from habitus.schemas.ids import fingerprint
from habitus.storage.sqlite.file import SqliteFile
from habitus.storage.sqlite.state import SqliteStore
from tests.support.file_commands import File, busy_day
from tests.support.maintenance import habitus, renamed
from tests.support.story import Events

DAY = busy_day(300)
STACK_BACKUP = Path(__file__).parents[1] / "frozen" / "0.1.0.backup"
TAMPER = "UPDATE state SET body = json_set(body, '$.priority', 7) WHERE kind = 'rule' AND key = 'r'"


@pytest.fixture
def file(tmp_path):
    with File(tmp_path / "habitus.db") as own:
        own.send(*DAY[:150], *rule("r"))
        yield own


@pytest.fixture
def backup(file):
    file.run("backup", path := file.folder / "monday.backup")
    return path


def rule(rule_id, user="zenobia"):
    story = Events()
    story.rule(rule_id, "conditional_skip", {"step_pattern": "survey"}, "skip", user_id=user)
    return renamed(story.events, f"{rule_id}.")


def verdict_for_a_survey(file, event_id):
    story = Events()
    story.started("survey", user_id="zenobia", id=event_id, uow_id=event_id)
    return file.send(*story.events)[0]["verdict"]


def erase(file, user="zenobia"):
    file.run("erase", user, "--yes")


def age(file):
    """The whole log passes the retention, and its ids are forgotten."""
    with (own := SqliteFile(file.path)).writing() as connection:
        retention.trim(SqliteStore(own, connection), 2**60, 0)
    own.close()


def test_a_replay_follows_ticks_repeats_and_changed_settings(file):
    with File(file.path, clock_enabled=True, uow_silence_days=1e-9, page_size=3) as other:
        other.send(*DAY[140:200])
        for event in DAY[200:230]:
            other.send(event)
    file.send(*DAY[230:])
    ((ticks,),) = file.sql("SELECT count(*) FROM log WHERE topic = 'habitus.to-users'")
    before = file.state()

    found = file.run("replay", "--json").json

    assert ticks and file.state() == before
    assert found == {
        "differences": [],
        "checked": True,
        "exact": True,
        "reasons": [],
        "records": len(DAY) + 1 + ticks,
        "rows": len(before),
        "fingerprints": len(file.sql("SELECT * FROM seen")),
    }


def test_an_id_that_was_forgotten_and_used_again_is_applied_twice(file):
    age(file)
    before = file.state()
    file.send(rule("other")[0] | {"id": rule("r")[0]["id"]})
    assert file.state() != before
    assert file.run("replay").stdout.startswith("No difference")


def test_rows_that_were_tampered_with_are_named(file):
    file.sql(TAMPER)
    file.sql("UPDATE state SET key = 'x' WHERE rowid = (SELECT min(rowid) FROM state)")
    found = file.run("replay", "--json", status=1).json["differences"]
    assert sorted(one["fault"] for one in found) == ["differs", "extra", "missing"]
    line = 'differs rule tenant="default" owner="zenobia" key="r": priority\n'
    assert line in file.run("replay", status=1).stdout


def test_a_replay_starts_from_the_snapshot_once_records_have_left(file):
    age(file)
    file.send(*DAY[150:200])
    assert file.run("replay", "--json").json["records"] == 50
    erase(file, "ada")
    file.send(*DAY[200:220])
    assert file.run("replay", "--json").json["records"] == 20


def test_another_hash_key_is_refused(file, backup):
    key = {"HABITUS_HASH_KEY": "k" * 40, "status": 2}
    assert not file.run("replay", "--json", **key).json["checked"]
    for command in (["replay", "--into", "a"], ["restore", backup, "--replace"]):
        assert "HABITUS_HASH_KEY" in file.run(*command, **key).stderr


def test_others_write_while_a_replay_is_at_work(file):
    """They write from within the replay, so a lock that it held would stop them for good."""
    apply, later = rebuilding.Rebuilt._apply, [DAY[150:200]]

    def interrupted(*arguments):
        file.send(*later.pop()) if later else None
        apply(*arguments)

    with patch.object(rebuilding.Rebuilt, "_apply", interrupted):
        assert file.run("replay", "--json").json["records"] == 151
        later.append(DAY[200:])
        assert file.run("replay", "--into", "a", "--json").json["records"] == 301
    assert file.run("replay", "--switch", "a", "--json").json["changed_rows"] == 0


def test_a_switch_catches_up_and_reaches_a_program_that_has_the_file_open(file):
    file.sql("DELETE FROM state WHERE kind = 'rule' AND key = 'r'")
    assert file.run("replay", "--into", "mended").stdout == "Built mended from 151 records.\n"
    assert "there is a copy" in file.run("replay", "--into", "mended", status=2).stderr
    file.send(*DAY[150:])
    assert verdict_for_a_survey(file, "warm") == "skip"  # from its cache

    done = file.run("replay", "--switch", "mended", "--json").json
    assert (done["former"], done["reasons"]) == ("former-1", [])
    assert [copy["name"] for copy in file.run("replay", "--list", "--json").json] == ["former-1"]
    file.run("replay")

    file.run("replay", "--switch", "former-1")
    assert "missing rule" in file.run("replay", status=1).stdout
    assert verdict_for_a_survey(file, "fenced") == "proceed"
    file.run("replay", "--drop", "former-2")
    assert file.run("replay", "--list").stdout == "No copies.\n"
    assert not file.sql("SELECT * FROM copied_state")
    actions = [action for (action,) in file.sql("SELECT action FROM audit")]
    assert actions == ["replay-switched", "replay-switched", "replay-dropped"]


def test_a_copy_that_the_log_no_longer_reaches_needs_its_loss_accepted(file):
    file.run("replay", "--into", "old")
    file.send(*DAY[150:])
    age(file)
    assert "retention" in file.run("replay", "--switch", "old", status=2).stderr
    assert file.run("replay", "--switch", "old", "--accept-loss", "--json").json["reasons"]
    file.run("replay")


def test_an_erasure_drops_the_copies_and_no_older_backup_brings_the_user_back(file, backup):
    file.run("replay", "--into", "before")
    erase(file)
    assert "no copy" in file.run("replay", "--switch", "before", status=2).stderr
    assert "erased" in file.run("replay", "--snapshot", backup, status=2).stderr
    file.run("replay", "--into", "old", "--snapshot", backup, "--accept-loss")
    file.run("replay", "--switch", "old", "--accept-loss")
    assert not file.holds("zenobia")


def test_a_user_who_is_erased_while_a_copy_is_built_does_not_enter_it(file):
    apply, erasure = rebuilding.Rebuilt._apply, {"id": "x", "type": "user-erased"}

    def interrupted(*arguments):
        file.send(erasure | {"user_id": "zenobia"})
        apply(*arguments)

    with patch.object(rebuilding.Rebuilt, "_apply", interrupted):
        assert not file.run("replay", "--into", "a", "--accept-loss", "--json").json["exact"]
    assert not file.holds("zenobia")


def test_a_backup_serves_as_a_snapshot_of_its_own_database(file, backup):
    file.send(*DAY[150:])
    assert file.run("replay", "--snapshot", backup, "--json").json["records"] == 150
    with File(file.folder / "other.db") as other:
        other.send(*DAY)
        assert "another database" in other.run("replay", "--snapshot", backup, status=2).stderr
        assert "another name" in other.run("backup", backup, status=2).stderr


def test_a_backup_is_of_one_moment_while_another_writes(file):
    (folder := file.folder / "backups").mkdir()
    writing = threading.Thread(target=lambda: [file.send(event) for event in DAY[150:]])
    writing.start()
    done = file.run("backup", folder, "--json").json
    writing.join()

    (path,) = folder.iterdir()
    assert path.match("habitus-2*Z.backup") and stat.S_IMODE(path.stat().st_mode) == 0o600
    restored = File(file.folder / "new.db")
    assert restored.run("restore", path, "--json").json["taken_at"] == done["taken_at"]
    assert restored.run("replay", "--json").json["rows"] == done["tables"]["state"]
    assert list(folder.iterdir()) == [path]


def test_a_backup_replaces_only_a_backup_and_only_when_it_is_whole(file, backup):
    (notes := file.folder / "notes.txt").write_text("mine")
    for path in (notes, file.path):
        assert "another name" in file.run("backup", path, status=2).stderr
    file.send(*DAY[150:])
    before = backup.read_bytes()
    with patch("habitus.storage.sqlite.backup._tables", side_effect=KeyboardInterrupt):
        file.run("backup", backup, status=130)
    assert backup.read_bytes() == before and not list(file.folder.glob(".*"))
    file.run("backup", backup)
    assert backup.read_bytes() != before


def test_a_restore_over_its_own_file_mends_it_and_loses_nothing(file, backup):
    file.send(*DAY[150:])
    right = file.state()
    file.sql(TAMPER)
    assert "--replace" in file.run("restore", backup, status=2).stderr
    done = file.run("restore", backup, "--replace", "--json").json
    assert (done["order"], done["records"], done["reasons"]) == ("recorded", 150, [])
    assert file.state() == right
    assert {output["type"] for output in file.send(*DAY)} <= {"dead-letter"}  # all are repeats
    file.run("replay")


def test_a_restore_past_the_retention_needs_its_loss_accepted(file, backup):
    then = file.state()
    file.send(*DAY[150:])
    age(file)
    now = file.state()
    assert "--accept-loss" in file.run("restore", backup, "--replace", status=2).stderr
    assert file.state() == now
    file.run("restore", backup, "--replace", "--accept-loss")
    assert file.state() == then


def test_a_restore_keeps_an_erasure_and_what_the_user_has_done_since(file, backup):
    erase(file)
    file.send(rule("afresh")[0] | {"time": "2100-01-01T00:00:00Z"})
    assert file.run("restore", backup, "--replace", "--json").json["reasons"]
    assert file.sql("SELECT key FROM state WHERE kind = 'rule' AND owner = 'zenobia'") == [
        ("afresh",)
    ]
    file.run("replay")


def test_shared_rules_and_a_pause_outlast_their_author_in_a_restore_from_before(file, backup):
    def shared():
        query = "SELECT body FROM state WHERE owner = '' AND kind = ?"
        return [json.loads(b) for kind in ("dependency", "rule") for (b,) in file.sql(query, kind)]

    story, hers = Events(), {"user_id": "zenobia", "scope": "tenant"}
    story.rule(None, "conditional_skip", {"step_pattern": "a"}, "stop", **hers)
    story.rule("gone", "conditional_skip", {"step_pattern": "b"}, "stop", **hers)
    story.rule("bad", "zenobia", {}, "stop", **hers)
    story.send("rule-deleted", rule_id="gone", **hers)
    story.send("dependency-paused", plugin="sms", user_id="zenobia", actor_id="zenobia")
    unnamed = file.send(*renamed(story.events, "shared."))[0]["rule"]["id"]
    file.send(story.send("rule-edited", rule_id=unnamed, changes={"priority": 7}, **hers).event)
    pause, edited = before = shared()
    assert (pause["is_paused"], edited["priority"]) == (True, 7)
    erase(file)
    assert shared() == before and not file.holds("zenobia")
    file.run("replay")
    file.run("restore", backup, "--replace")
    assert shared() == before and not file.holds("zenobia")


@pytest.mark.parametrize("known_to", ["a later backup", "the file replaced"])
def test_erasures_reach_the_state_the_log_and_the_keys_of_a_backup(file, known_to):
    story = Events()
    story.work("ada", "read", "pay", actor_id="yolanda")
    story.send("no-such-type", user_id="xerxes")  # only the log has this name
    file.send(*story.events)
    file.run("keys", "create", "--scope", "user", "--user", "zenobia")
    file.run("backup", backup := file.folder / "monday.backup")
    with File(file.folder / "new.db") as new:
        new.run("migrate")
        eraser = file if known_to == "a later backup" else new  # which has another hash key
        for user in (people := ("zenobia", "yolanda", "xerxes")):
            assert file.holds(user)
            erase(eraser, user)
        file.run("backup", later := file.folder / "tuesday.backup")
        new.run(
            "restore", backup, *(["--erasures-from", later] if eraser is file else ["--replace"])
        )

        assert new.holds("cleo") and not any(new.holds(user) for user in people)
        assert "was erased" in new.send(*rule("late"))[0]["detail"]
        new.run("replay")


def test_a_restore_over_another_file_reaches_a_program_that_has_it_open(file, backup):
    with File(file.folder / "other.db") as other:
        other.send(*DAY)
        assert verdict_for_a_survey(other, "before") == "proceed"
        ((end,),) = other.sql("SELECT max(position) FROM log")
        before = other.state()
        with patch("habitus.drivers.embedded.restore.replace_tables") as replace:
            replace.side_effect = lambda target, _: target.execute("DELETE FROM state") and 1 / 0
            with pytest.raises(ZeroDivisionError):
                other.run("restore", backup, "--replace")
        assert other.state() == before

        other.run("restore", backup, "--replace")
        assert other.state() == file.state()
        assert verdict_for_a_survey(other, "after") == "skip"
        assert other.sql("SELECT count(*) FROM log WHERE position > ?", end) == [(2,)]
        other.run("replay")


def test_a_backup_that_is_ahead_of_a_restored_file_takes_its_place(file, backup):
    file.send(*DAY[150:160])
    file.run("backup", later := file.folder / "tuesday.backup")
    with File(file.folder / "new.db") as new:
        new.run("restore", backup)
        new.send(*DAY[200:])
        assert "lacks" in new.run("replay", "--snapshot", later, status=2).stderr
        assert new.run("restore", later, "--replace", "--json").json["order"] == "none"
        assert new.state() == file.state()


def test_what_is_no_backup_of_a_file_is_refused_and_nothing_is_created(file, backup):
    new, bad, whole = File(file.folder / "new.db"), file.folder / "bad", backup.read_bytes()
    for content, words in [
        (b"", "not a habitus database"),
        (b"some notes\n" * 50, "not a habitus database"),
        (whole[: len(whole) // 2], "cut short"),
        (whole[:-10], "cut short"),
        (STACK_BACKUP.read_bytes(), "full stack"),
    ]:
        bad.write_bytes(content)
        assert words in new.run("restore", bad, status=2).stderr
    for command in (["restore", backup], ["replay", "--snapshot", backup]):
        assert "goes with --database" in habitus(file, *command, status=2).stderr
    for command in (["replay"], ["replay", "--list"], ["backup", backup], ["move"]):
        assert "No such file" in new.run(*command, status=2).stderr
    assert not new.path.exists()


def test_a_damaged_file_is_not_backed_up_and_a_restore_says_what_to_do(file, backup):
    assert file.holds("zenobia")
    ((page,),) = file.sql("SELECT rootpage FROM sqlite_schema WHERE name = 'state'")
    ((size,),) = file.sql("PRAGMA page_size")
    with file.path.open("r+b") as raw:
        raw.seek((page - 1) * size)
        raw.write(b"\xff" * size)
    with pytest.raises(sqlite3.DatabaseError):
        file.sql("VACUUM")
    assert "no backup was written" in file.run("backup", backup, status=2).stderr
    assert "move it away" in file.run("restore", backup, "--replace", status=2).stderr


def test_flags_of_the_stack_say_why_they_do_not_apply(file, backup):
    since = ["--into", "a", "--since", "2026-01-01T00:00:00Z"]
    assert "--since: a file" in file.run("replay", *since, status=2).stderr
    assert "--resend: a file" in file.run("restore", backup, "--resend", status=2).stderr


def test_fingerprints_that_are_wrong_are_named_also_from_before_the_snapshot(file, backup):
    def identity(event_id):
        return fingerprint("default", "zenobia", event_id)

    for name in ("lost", "altered", "doubled"):
        verdict_for_a_survey(file, name)
    file.run("replay", "--into", "same")
    file.run("replay", "--switch", "same")
    file.run("replay")
    file.sql("DELETE FROM seen WHERE fingerprint IN (?, ?)", identity("lost"), identity("doubled"))
    file.sql("UPDATE seen SET at = 7 WHERE fingerprint = ?", identity("altered"))
    file.sql("INSERT INTO seen VALUES (?, 0, 0, 'habitus.events')", identity("unheard"))
    verdict_for_a_survey(file, "doubled")

    for start in [], ["--snapshot", backup]:
        found = file.run("replay", *start, "--json", status=1).json["differences"]
        assert {d["key"]: (d["kind"], d["fault"], *d["fields"]) for d in found} == {
            identity("lost").hex(): ("seen", "missing"),
            identity("altered").hex(): ("seen", "differs", "at"),
            identity("unheard").hex(): ("seen", "extra"),
            identity("doubled").hex(): ("seen", "twice"),
        }


def test_an_erasure_leaves_fingerprints_that_are_no_difference(file):
    story = Events()
    shared = {"user_id": "zenobia", "scope": "tenant"}
    story.rule("all", "conditional_skip", {"step_pattern": "x"}, "skip", **shared)
    file.send(*renamed(story.events, "shared."))
    erase(file)
    file.run("replay")
    file.sql("DELETE FROM seen WHERE \"offset\" = 0 AND topic = 'habitus.events'")
    assert file.run("replay", status=1).stdout.startswith('missing seen group="habitus.events@0"')
