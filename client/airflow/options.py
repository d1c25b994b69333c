"""The section `[habitus]` of Airflow's configuration, and the client that goes with it."""

from fnmatch import fnmatchcase
from typing import Any

from airflow.sdk import conf

from habitus.client.client import Habitus

_SECTION = "habitus"
_LONGEST_RETRY_SECONDS = 24 * 3600  # a delay occupies nothing here


def is_enabled() -> bool:
    return conf.getboolean(_SECTION, "enabled", fallback=False)


def covers(dag_id: str) -> bool:
    patterns = (conf.get(_SECTION, "exclude_dags", fallback="") or "").split(",")
    return not any(fnmatchcase(dag_id, pattern.strip()) for pattern in patterns)


def shortest_rest() -> float:
    """The scheduler fails a task that is queued again before it has heard of its process's end."""
    return conf.getfloat(_SECTION, "shortest_rest_seconds", fallback=10.0)


def imported(option: str) -> Any:
    """What the option names by its dotted path, or None."""
    return conf.getimport(_SECTION, option, fallback=None)


def new_client() -> Habitus:
    """The defaults are for a process that runs one task. `HABITUS_` variables overrule them."""
    habitus = Habitus(conf.get(_SECTION, "user", fallback="") or "airflow", breaker_failures=1)
    settings = habitus.connection.settings
    if "send" not in settings.model_fields_set:
        settings.send = "needed"
    if "longest_retry_seconds" not in settings.model_fields_set:
        settings.longest_retry_seconds = _LONGEST_RETRY_SECONDS
    return habitus
