"""Why a step was not run, or its result not handed on."""


class Halted(Exception):
    """A rule or a person held the work up. The message is the reason."""


class Stopped(Halted):
    """The run is to stop here."""


class SkipRemaining(Halted):
    """The run has nothing left to do. Leaving a `Habitus.run` block with it is a success."""


class Rejected(Halted):
    """The step needs approval, and did not get it."""


class Unanswered(Halted):
    """The step's time ran out while it waited for a person, or for room under a limit."""
