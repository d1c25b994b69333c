"""The files that a run leaves."""

import platform
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

import orjson
import psutil

from benchmarks.speed.chart import chart
from benchmarks.speed.ratios import Result, Samples, Spread, headline, results
from benchmarks.speed.rows import Run
from habitus.schemas.envelope import Json

_PACKAGES = ("faust-streaming", "aiokafka", "zen-engine", "fastapi", "uvicorn")
_UNITS = {"events_per_second": "events/s", "p99_ms": "ms p99"}
_TABLES = {
    "Draining": {
        "events_per_second": "events/s",
        "worker_cpu_us": "its CPU, µs",
        "postgres_cpu_us": "Postgres's, µs",
        "broker_cpu_us": "broker's, µs",
        "peak_mb": "peak MB",
    },
    "Latency": {
        "p50_ms": "p50, ms",
        "p99_ms": "p99, ms",
        "max_ms": "longest, ms",
        "server_cpu_us": "server's CPU, µs",
        "peak_mb": "peak MB",
    },
    "A step that does nothing": {
        "added_us": "time added, µs",
        "client_us": "client's CPU, µs",
        "server_us": "server's CPU, µs",
        "change_ms": "a change arrives, ms",
        "slowest_change_ms": "the slowest, ms",
    },
    "Bytes an event": {
        "wal_bytes": "WAL",
        "state_bytes": "`state`",
        "seen_bytes": "`seen`",
        "event_bytes": "the event",
        "answer_bytes": "its commands",
    },
}


def write(run: Run, ratios_path: Path) -> str:
    """Returns the tables, as Markdown."""
    found, folder = results(run.samples), run.options.folder
    sizes = {name: getattr(run.options, name) for name in ("repeats", "events", "seconds")}
    details = {
        "machine": _machine(),
        **sizes,
        **run.facts,
        "ratios": {name: result.ratio._asdict() for name, result in found.items()},
        "samples": run.samples,
        "failures": run.failures,
    }
    tables = [_ratios(found), *(_medians(run.samples, *table) for table in _TABLES.items())]
    text = "\n".join(filter(None, tables))
    ratios_path.write_bytes(orjson.dumps(headline(found), option=orjson.OPT_INDENT_2) + b"\n")
    (folder / "details.json").write_bytes(orjson.dumps(details, option=orjson.OPT_INDENT_2))
    (folder / "speed.svg").write_text(chart(found), encoding="utf-8")
    (folder / "tables.md").write_text(text, encoding="utf-8")
    return text


def _ratios(found: dict[str, Result]) -> str:
    rows = [
        [
            result.row.title,
            f"{_number(result.ours.median)} {_UNITS.get(result.row.figure, 'µs')}",
            _number(result.peer.median),
            "**{}** ({} to {})".format(*map(_number, result.ratio)),
            f"{'≥' if result.row.is_rate else '≤'} {result.row.target:g}",
            "yes" if result.holds else "**no**",
        ]
        for result in found.values()
    ]
    return _table(["measure", "ours", "beside", "ratio (spread)", "target", "met"], rows)


def _medians(samples: Samples, title: str, columns: dict[str, str]) -> str:
    """A line for each contestant that has the first column's figure."""
    rows = [
        [f"{measurement}: {name}"]
        + [
            _number(Spread.of([f[c] for f in taken]).median) if c in taken[0] else ""
            for c in columns
        ]
        for measurement, contestants in samples.items()
        for name, taken in contestants.items()
        if next(iter(columns)) in taken[0]
    ]
    return _table([title.lower(), *columns.values()], rows)


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |\n" for cells in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]]) if rows else ""


def _number(value: float) -> str:
    """To three figures."""
    return f"{float(f'{value:.3g}'):,g}"


def _machine() -> Json:
    processor = platform.processor()
    with suppress(OSError, IndexError):
        names = Path("/proc/cpuinfo").read_text().split("model name")[1]
        processor = names.partition("\n")[0].strip("\t :")
    return {
        "processor": processor,
        "cores": psutil.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "system": platform.system(),
        "python": platform.python_version(),
        "packages": {d.name: d.version for d in distributions() if d.name in _PACKAGES},
    }
