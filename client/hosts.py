"""What a decorated step can tell of an engine that runs it with no adapter. None is imported."""

import sys
from contextlib import suppress


def is_being_retried() -> bool:
    """Whether this is inside a later attempt of a Temporal activity or a Prefect task."""
    activity = sys.modules.get("temporalio.activity")
    with suppress(AttributeError, RuntimeError):  # not loaded, or not in an activity
        if activity and activity.info().attempt > 1:
            return True
    contexts = getattr(sys.modules.get("prefect.context"), "TaskRunContext", None)
    context = contexts and contexts.get()
    return context is not None and context.task_run.run_count > 1
