"""One sample of everything that could grow."""

import psutil

_TABLES = "SELECT relid::regclass::text, pg_total_relation_size(relid) FROM pg_stat_user_tables"


async def measure_postgres(database):
    kinds = await database.fetch("SELECT kind, count(*) FROM state GROUP BY kind")
    sample = {f"rows state/{kind}": count for kind, count in kinds}
    for table, size in await database.fetch(_TABLES):
        ((sample[f"rows {table}"],),) = await database.fetch(f"SELECT count(*) FROM {table}")
        sample[f"bytes {table}"] = size
    return sample


def measure_processes(processes):
    return {f"rss {name}": psutil.Process(p.pid).memory_info().rss for name, p in processes.items()}


async def measure_redis(redis, installation_id, longest_life):
    """The installation's own keys. Redis's clock cannot be hurried, so lifetimes are cut instead.

    A key that has no lifetime is given none.
    """
    keys = [key async for key in redis.scan_iter(f"habitus:{installation_id[:8]}:*", 1000)]
    asking, cutting = redis.pipeline(transaction=False), redis.pipeline(transaction=False)
    for key in keys:
        asking.memory_usage(key).ttl(key)
    answers = await asking.execute()
    for key, life in zip(keys, answers[1::2], strict=True):
        if life > longest_life:
            cutting.expire(key, longest_life)
    await cutting.execute()
    return {"rows redis": len(keys), "bytes redis": sum(filter(None, answers[::2]))}
