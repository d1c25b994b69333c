"""Takes a cure out of a process of habitus, which has this folder on its PYTHONPATH."""

import os
from importlib import import_module


def _replace(module, path, value):
    *owners, name = path.split(".")
    owner = import_module(f"habitus.{module}")
    for one in owners:
        owner = getattr(owner, one)
    old = getattr(owner, name)
    setattr(owner, name, value)
    return old


def _without_the_watchdog():
    """It would end a hang that has lost its own cure."""

    async def look(self):
        pass

    _replace("drivers.stack.watchdog", "Watchdog.look", look)


def lenient_headers():
    """aiokafka's own parser reads the records."""
    _replace("schemas.kafka_consumer", "_Results.__setitem__", dict.__setitem__)


def doubting_redis():
    """Redis is believed, and no era ends: the lane's next change would race to mend it."""
    same_era = classmethod(lambda cls, state: cls("0" * 16, state))
    _replace("storage.redis.layout", "Head.of_new_era", same_era)
    _replace("storage.redis.witness", "Known.admits", lambda self, lane, head: head is not None)


def watching_postgres():
    """Nobody asks why a statement is overdue."""
    _without_the_watchdog()
    _replace("storage.postgres.watch", "Watch.wake", lambda self: None)


def leaving_standbys():
    """A connection that leads to a standby is kept, by habitus and so by the pooler."""
    _without_the_watchdog()
    _replace("storage.postgres.link", "Link.condemn", lambda self, fault: None)
    _replace("storage.postgres.dialing", "Dialer.sweep", lambda self: None)

    async def greet(self, host, link, held, standby_too):
        return await cured(self, host, link, held, True)

    cured = _replace("storage.postgres.dialing", "Dialer._greet", greet)


def watching_brokers():
    """aiokafka's own network layer waits for a frozen broker."""
    _without_the_watchdog()
    _replace("streams.clients", "watched", lambda client: client)


try:
    globals()[os.environ["FAULTS_WITHOUT"]]()
except Exception as error:  # Python would only print it, and go on with the cure in place
    raise SystemExit(f"the product has changed, so patch it anew: {error!r}") from None
