"""A vendor's outage under habitus and under two retry policies, in simulated time."""
