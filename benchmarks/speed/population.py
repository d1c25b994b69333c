"""A deployment's state, written straight to Postgres to save minutes, and its size there."""

import hashlib
import io
import pickle
from itertools import islice
from pathlib import Path

import asyncpg

from benchmarks.speed import rulebook
from benchmarks.speed.broker import PARTITIONS
from benchmarks.speed.check import BenchmarkError
from benchmarks.speed.load import Load
from habitus.engine.simulator import Simulator
from habitus.schemas.partitions import partition_of

# A row that names a user is copied under nine more names. A role's totals are left as they are.
_COPY_USERS = r"""
INSERT INTO state (tenant, kind, owner, grp, key, lane, due, body)
SELECT tenant, kind, new.owner, regexp_replace(grp, '^user\d+$', mark),
       regexp_replace(key, '^user\d+$', mark), coalesce(places.lane, state.lane), due,
       CASE WHEN body::text LIKE '%"user%'
            THEN regexp_replace(body::text, '"user\d+', mark, 'g')::json ELSE body END
FROM state
CROSS JOIN (SELECT '\&x' || n AS mark FROM generate_series(1, 9) AS n) AS copies
CROSS JOIN LATERAL (SELECT regexp_replace(owner, '^user\d+$', mark) AS owner) AS new
LEFT JOIN unnest($1::text[], $2::text[]) AS places (owner, lane) ON places.owner = new.owner
WHERE state.owner ~ '^user\d+$' OR grp ~ '^user\d+$' OR key ~ '^user\d+$'"""
_COPY_SEEN = """
INSERT INTO seen (fingerprint, at, "offset", lane, topic)
SELECT substr(sha256(fingerprint || n::text::bytea), 1, 20), at, "offset", lane, topic
FROM seen, generate_series(1, 9) AS n ORDER BY 1"""
_SIZES = """
SELECT count(DISTINCT owner) FILTER (WHERE kind = 'rule') AS users,
       count(*) FILTER (WHERE kind = 'rule') AS rules,
       count(*) FILTER (WHERE kind = 'entry') AS entries,
       count(*) FILTER (WHERE kind = 'uow') AS uows,
       (SELECT count(*) FROM seen) AS seen
FROM state"""
_AT_REST = {"ended UOW": ["uow"], "rule": ["rule", "rule_version"], "entry": ["entry", "holder"]}


async def save_rules(url: str, load: Load, folder: Path) -> None:
    """The rows that the core makes of the load's set-up events."""
    connection = await asyncpg.connect(url)
    try:
        columns = ["kind", "tenant", "owner", "grp", "key", "lane", "body"]
        rows = _cached_rule_rows(load, folder)
        await connection.copy_records_to_table("state", records=rows, columns=columns)
        await connection.execute("VACUUM ANALYZE state")
    finally:
        await connection.close()


async def copy_tenfold(source_url: str, target_url: str) -> dict[str, dict[str, int]]:
    """Ten of each user, with their rules, entries, UOWs and seen ids. Returns both sizes."""
    source, target = await asyncpg.connect(source_url), await asyncpg.connect(target_url)
    try:
        for table in ("state", "seen"):
            rows = io.BytesIO()
            await source.copy_from_table(table, output=rows, format="binary")
            rows.seek(0)
            await target.copy_to_table(table, source=rows, format="binary")
        users = [rulebook.user_id(user) for user in range(10 * rulebook.RULEBOOKS)]
        await target.execute("SET work_mem = '256MB'; SET jit = off; ANALYZE state, seen")
        await target.execute(_COPY_USERS, users, [_lane(user) for user in users])
        await target.execute(_COPY_SEEN)
        # Postgres would otherwise do this in the middle of a measurement.
        await target.execute("VACUUM ANALYZE state, seen")
        await target.execute("CHECKPOINT")
        sizes = [dict(await side.fetchrow(_SIZES)) for side in (source, target)]
        return dict(zip(("base", "tenfold"), sizes, strict=True))
    finally:
        await source.close()
        await target.close()


async def bytes_at_rest(url: str) -> dict[str, float]:
    """What one of each takes with its indexes, in a copy that has no dead rows."""
    connection, found = await asyncpg.connect(url), {}
    try:
        for name, kinds in _AT_REST.items():
            await connection.execute("CREATE TEMP TABLE copy (LIKE state INCLUDING ALL)")
            await connection.execute(
                "INSERT INTO copy SELECT * FROM state WHERE kind = ANY ($1)", kinds
            )
            size = "SELECT pg_total_relation_size('copy') / count(*) FROM copy WHERE kind = $1"
            found[name] = await connection.fetchval(size, kinds[0])
            await connection.execute("DROP TABLE copy")
        return found
    finally:
        await connection.close()


def _cached_rule_rows(load: Load, folder: Path) -> list[tuple[str, ...]]:
    """The first users' rows tell whether the core still stores rules as it did."""
    sample = _rule_rows(load, 2 * load.rules)
    digest = hashlib.sha256(repr((load, sample)).encode() + Path(rulebook.__file__).read_bytes())
    path = folder / f"rules-{digest.hexdigest()[:16]}.pickle"
    if not path.exists():
        path.with_suffix(".part").write_bytes(pickle.dumps(_rule_rows(load, None)))
        path.with_suffix(".part").rename(path)
    return pickle.loads(path.read_bytes())


def _rule_rows(load: Load, count: int | None) -> list[tuple[str, ...]]:
    simulator = Simulator()
    for event in islice(load.setup(), count):
        if (output := simulator.send(event)[0])["type"] != "rule-changed":
            raise BenchmarkError(f"a rule was not saved: {output}")
    return [
        (*bucket, key, _lane(bucket[2]), body.decode())
        for bucket, bodies in simulator.rows().items()
        for key, body in bodies.items()
    ]


def _lane(user_id: str) -> str:
    return f"user/{partition_of(user_id, PARTITIONS)}"
