"""The one place that chooses between the drivers."""

from habitus.schemas.settings import Settings
from habitus.service.backend import Backend


def backend_for(settings: Settings) -> Backend:
    """Only the chosen one is imported."""
    if settings.database is not None:
        from habitus.drivers.embedded.backend import EmbeddedBackend

        return EmbeddedBackend(settings)
    from habitus.drivers.stack.backend import StackBackend

    return StackBackend(settings)
