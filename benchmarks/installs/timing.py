"""CPU time to the import, a client and its first step, as a share of that at earlier commits."""

import socket
import subprocess
import time
from collections import defaultdict
from contextlib import contextmanager
from statistics import median

import httpx

from benchmarks.installs.environments import HERE, variables
from benchmarks.installs.ways import CLIENT, WHOLE

TURNS = 9
MARKS = ("import", "client made", "first step")
# The release, and the last commit whose import loaded everything. The release has no file mode.
EARLIER = {"e9a5f36": ("server",), "d7d93f9": ("server", "file")}


def imports(built):
    """An earlier commit runs in the same environment, so on the same libraries."""
    environments = {
        name: built.environment("uv", name).install(wheel) for name, wheel in built.wheels.items()
    }
    for commit in EARLIER:
        target = built.folder / commit
        environments[WHOLE].install("--no-deps", "--target", target, f"{built.url}@{commit}")
        (target / "habitus" / "__init__.py").touch()  # so that none of today's modules is seen
    with _server(environments[WHOLE]) as url:
        places = {"server": url, "file": built.folder / "client.db"}
        for commit, modes in EARLIER.items():
            earlier = {"PYTHONPATH": built.folder / commit}
            for mode in modes:
                runs = {name: (environments[name], {}) for name in (WHOLE, CLIENT)}
                now = _medians(runs | {commit: (environments[WHOLE], earlier)}, places[mode])
                then = now.pop(commit)
                for name, seconds in now.items():
                    yield f"{name} against {commit}, on a {mode}: {_shares(seconds, then)}"
            # It never installed without the server's libraries, some of which httpx loads.
            few = environments[CLIENT]
            found = _medians({CLIENT: (few, {}), commit: (few, earlier)})
            yield f"{CLIENT} against {commit}, with only its libraries: {_shares(*found.values())}"


def _medians(runs, *place):
    taken = defaultdict(list)
    for _ in range(1 + TURNS):
        for name, (environment, more) in runs.items():
            printed = environment.run(HERE / "first_step.py", *place, **more)
            taken[name].append(map(float, printed.split()))
    return {name: [*map(median, zip(*turns[1:], strict=True))] for name, turns in taken.items()}


def _shares(now, then):
    marks = zip(MARKS, now, then, strict=False)
    return ", ".join(f"{mark} {a / b:.2f} ({a * 1000:.0f} ms)" for mark, a, b in marks)


@contextmanager
def _server(environment):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder, url = environment.folder, f"http://127.0.0.1:{port}"
    command = [folder / "bin" / "habitus", "serve", "--database", folder / "server.db"]
    own = variables(HABITUS_PORT=port, HABITUS_HOME=folder, HABITUS_LOG_LEVEL="error")
    with subprocess.Popen(command, cwd=folder, env=own) as server:
        try:
            while not _answers(url):
                if server.poll() is not None:
                    raise RuntimeError("the server did not start")
                time.sleep(0.2)
            yield url
        finally:
            server.terminate()


def _answers(url):
    try:
        httpx.get(url, trust_env=False)
    except httpx.TransportError:
        return False
    return True
