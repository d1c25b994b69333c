"""What a new feature or release must keep true for replay, restore and repartition."""

import re

from pydantic import SecretStr

from habitus.drivers.replay.repartitioning import SAME_ON_EVERY_LANE, STAYING, WITH_THEIR_USER
from habitus.engine.recorded import policy_of, recorded_settings
from habitus.memory.kernel.tables import TABLES
from habitus.schemas.policy import Policy
from habitus.schemas.settings import Settings
from habitus.storage.postgres.migrate import known_migrations, known_tables


def test_repartition_knows_what_to_do_with_every_table_of_a_lane():
    per_lane = [kind for kind, table in TABLES.items() if table.per_lane]
    assert sorted(SAME_ON_EVERY_LANE + STAYING + WITH_THEIR_USER) == sorted(per_lane)


def test_backup_finds_every_table_that_a_migration_makes():
    sql = "\n".join(known_migrations().values())
    assert len(known_tables()) == len(re.findall(r"create\s+(\w+\s+)?table", sql, re.IGNORECASE))
    assert "IF" not in known_tables()


def test_recorded_settings_give_the_policy_back_but_never_hold_the_key():
    settings = Settings(hash_key=SecretStr("a secret"), decay_days=5)
    recorded = recorded_settings(settings, settings)
    assert "a secret" not in repr(recorded)
    same = policy_of(recorded, settings)
    assert all(getattr(same, name) == getattr(settings, name) for name in Policy.model_fields)

    of_another_release = {"decay_days": 7, "a_later_threshold": 1}
    assert policy_of(of_another_release, Policy(purge_days=1)) == Policy(decay_days=7)
