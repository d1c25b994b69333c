"""What Airflow finds by its entry point. It adds nothing unless `[habitus] enabled` is true."""

from typing import Any

from airflow.sdk.plugins_manager import AirflowPlugin

from habitus.client.airflow import options


class HabitusPlugin(AirflowPlugin):
    name = "habitus"

    @classmethod
    def on_load(cls, *args: Any, **kwargs: Any) -> None:
        if options.is_enabled():
            from habitus.client.airflow import listener

            listener.allow_endings_in_triggers()
            cls.listeners = [listener]
