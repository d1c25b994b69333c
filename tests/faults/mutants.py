"""Safeguards taken out of a test's own database, to show that the test then fails."""

_FENCE = "AND epoch = step.epoch AND batch = step.batch - 1"
_DROP_ROWS = """
CREATE FUNCTION drop_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER drop_row BEFORE INSERT ON seen FOR EACH ROW EXECUTE FUNCTION drop_row()"""


async def edit_commit_batch(database, old, new):
    ((function,),) = await database.fetch("SELECT pg_get_functiondef('commit_batch'::regproc)")
    assert function.count(old) == 1, f"commit_batch has changed: find {old!r} anew"
    await database.execute(function.replace(old, new))


async def without_fencing(database):
    """The keys on a batch's number go too, since they would also stop a late commit."""
    await edit_commit_batch(database, _FENCE, "")
    for table in ("merges", "outbox"):
        await database.execute(f"ALTER TABLE {table} DROP CONSTRAINT {table}_pkey")


async def without_deduplication(database):
    await database.execute(_DROP_ROWS)


MUTANTS = {"fencing": without_fencing, "deduplication": without_deduplication}
