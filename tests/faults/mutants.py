"""Safeguards taken out of a test's own database or processes, to show that the test then fails."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.faults import faults

_FENCE = "AND epoch = step.epoch AND batch = step.batch - 1"
_HANGS = "answers (resumed only|to resume)"
_DROP_ROWS = """
CREATE FUNCTION drop_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER drop_row BEFORE INSERT ON seen FOR EACH ROW EXECUTE FUNCTION drop_row()"""


@dataclass(frozen=True)
class Mutant:
    """`fault` is to cause a problem that matches `sign`. `patch` may name one in `patched/`."""

    fault: Callable
    sign: str
    patch: Callable | str

    @property
    def variables(self):
        if callable(self.patch):
            return {}
        paths = [str(Path(__file__).with_name("patched")), os.environ.get("PYTHONPATH")]
        return {"FAULTS_WITHOUT": self.patch, "PYTHONPATH": os.pathsep.join(filter(None, paths))}

    async def edit(self, cluster):
        if callable(self.patch):
            await self.patch(cluster)

    def shows_in(self, problems):
        return any(re.search(self.sign, problem, re.DOTALL) for problem in problems)


async def _without_fencing(cluster):
    """The keys on a batch's number go too, since they would also stop a late commit."""
    await cluster.edit_commit_batch(_FENCE, "")
    for table in ("merges", "outbox"):
        await cluster.database.execute(f"ALTER TABLE {table} DROP CONSTRAINT {table}_pkey")


async def _without_deduplication(cluster):
    await cluster.database.execute(_DROP_ROWS)


MUTANTS = {
    "fencing": Mutant(faults.freeze_in_commit, "counters differ|two bodies", _without_fencing),
    "deduplication": Mutant(faults.flush_redis, "several first answers", _without_deduplication),
    "lenient-headers": Mutant(faults.bad_header, "exited.*UnicodeDecode", "lenient_headers"),
    "doubting-redis": Mutant(faults.restore_redis, "deleted rule.*/v1/decide", "doubting_redis"),
    "watching-postgres": Mutant(faults.silence_pooler, _HANGS, "watching_postgres"),
    "leaving-standbys": Mutant(faults.point_at_standby, f"{_HANGS}.*read-only", "leaving_standbys"),
    "watching-brokers": Mutant(faults.freeze_broker, _HANGS, "watching_brokers"),
}
