import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from habitus.local import processes as module
from habitus.local.processes import Command, Failed, Processes, identity, wait_until


@pytest.fixture
def processes(tmp_path):
    ours = Processes(tmp_path)
    yield ours
    for name in ours.names():
        ours.stop(name)


def start(processes, script="echo ready; exec sleep 60", **options):
    command = Command(["/bin/sh", "-c", script])
    processes.start("server", command, None, lambda pid, log: "ready" in log.text(), **options)
    return processes.running("server").pid


def test_a_later_command_finds_and_stops_what_an_earlier_one_started(processes, tmp_path):
    pid = start(processes)
    later = Processes(tmp_path)

    assert later.running("server").pid == pid
    assert later.stop("server")
    assert identity(pid) is None
    assert not later.stop("server")


def test_a_zombie_is_not_running(processes):
    pid = start(processes)
    os.kill(pid, signal.SIGKILL)

    assert wait_until(lambda: psutil.Process(pid).status() == psutil.STATUS_ZOMBIE, 10)
    assert processes.running("server") is None


def test_a_stranger_that_was_given_the_same_pid_is_left_alone(processes):
    start(processes)
    record = processes.record("server")
    processes.stop("server")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        record.pid = stranger.pid
        (processes.records / "server.json").write_text(record.model_dump_json())

        assert processes.running("server") is None
        assert not processes.stop("server")
        assert stranger.poll() is None


def test_a_process_that_ignores_the_signal_is_killed(processes, monkeypatch):
    monkeypatch.setattr(module, "_GRACE_SECONDS", 0.5)
    pid = start(processes, "trap '' TERM; echo ready; exec sleep 60")

    assert processes.stop("server")
    assert identity(pid) is None


def test_a_program_does_not_run_if_its_starter_dies_before_recording_it(tmp_path):
    script = """if True:
        import os, sys
        from pathlib import Path
        from habitus.local import processes
        home = Path(sys.argv[1])
        processes.identity = lambda pid: (print(pid, flush=True), os._exit(0))
        processes.Processes(home).run("job", processes.Command(["touch", home / "ran"]), "touch")
    """
    pid = int(subprocess.check_output([sys.executable, "-P", "-c", script, tmp_path]))

    assert wait_until(lambda: identity(pid) is None, 10)
    assert not (tmp_path / "ran").exists()


def test_a_failed_start_names_the_log_and_the_cause_of_this_run(processes):
    with pytest.raises(Failed):
        start(processes, "echo 'habitus: an old fault'")
    with pytest.raises(Failed) as failure:
        start(processes, "echo 'FATAL:  the disk is full'; echo bye; exit 1")

    log = processes.logs / "server.log"
    assert str(failure.value) == f"server did not start: the disk is full (see {log})"


def test_a_server_that_never_became_ready_does_not_count_as_running(processes):
    with pytest.raises(Failed, match="was not ready"):
        start(processes, "exec sleep 60", seconds=0.1)

    assert processes.running("server") is None
    assert processes.stop("server")


def test_a_damaged_record_counts_as_no_process(processes):
    processes.records.mkdir()
    (processes.records / "server.json").write_text("{")

    assert processes.running("server") is None


def test_a_pid_file_of_the_released_version_is_understood(processes):
    processes.records.mkdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as server:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        ticks = Path(f"/proc/{server.pid}/stat").read_text().split()[21]
        (processes.records / "server.json").write_text(
            f'{{"pid":{server.pid},"birth":"{boot}/{ticks}","stop_signal":15,"port":6379,'
            '"ready":true,"notes":{}}'
        )

        assert processes.running("server").port == 6379
        assert processes.stop("server")
        assert server.wait() == -signal.SIGTERM
