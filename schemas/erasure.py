"""The event that makes habitus forget a person."""

from habitus.schemas.envelope import Event


class UserErased(Event):
    """Forget this user, and their part in what others remember. Earlier events are then refused."""

    TYPE = "user-erased"
