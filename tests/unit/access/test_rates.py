import pytest

from habitus.api.access.rates import Rates, Throttled
from habitus.schemas.access import AccessSettings
from habitus.schemas.errors import Refusal
from habitus.service.access.limits import Limits, Override

TEN = Limits(rate=10, burst=20, request_bytes=1024)


class Clock:
    time = 0.0

    def __call__(self):
        return self.time


def taken(rates, tries, tenant="acme"):
    for number in range(tries):
        try:
            rates.spend(tenant, TEN)
        except Throttled:
            return number
    return tries


def test_a_burst_passes_and_then_the_rate_for_each_tenant():
    rates = Rates(clock := Clock())
    assert (taken(rates, 99), taken(rates, 99, "other")) == (20, 20)
    clock.time = 0.5
    assert taken(rates, 99) == 5
    clock.time = 1000
    assert taken(rates, 99) == 20


def test_a_refused_list_costs_nothing_and_passes_after_the_wait_that_it_was_told():
    rates, slow = Rates(clock := Clock()), TEN._replace(rate=2)

    def send(count):
        rates.spend("acme", slow)
        rates.spend("acme", slow, count, paid=1)

    send(15)
    for _ in range(10):
        with pytest.raises(Throttled) as raised:
            send(15)
        assert raised.value.retry_after == 5
    clock.time = 5
    send(15)
    clock.time = 1000
    with pytest.raises(Refusal, match="may have 20 events"):
        send(21)
    send(20)


@pytest.mark.parametrize(("shared", "least", "most"), [(True, 600, 680), (False, 1800, 1860)])
def test_three_servers_share_one_rate_for_as_long_as_they_hear_each_other(shared, least, most):
    clock, total = Clock(), 0
    servers = [Rates(clock) for _ in range(3)]
    for step in range(240):
        clock.time = step / 4
        for rates in servers:
            taken(rates, 99)
            own = rates.take_unshared()["acme"]
            total += own
            rates.hear("acme", own, total if shared else None)
    assert least <= total <= most


def test_a_count_that_redis_lost_takes_nothing_and_an_idle_tenant_is_forgotten():
    rates = Rates(clock := Clock())
    taken(rates, 1)
    for total in (5000, 0):
        rates.hear("acme", 0, total)
    assert taken(rates, 99) == 19
    clock.time = 100
    assert rates.take_unshared() == {}


def test_a_tenants_limits_lie_over_the_settings():
    assert Override().over(AccessSettings()).rate == 0
    settings = AccessSettings(rate_limit=5, rate_burst=7, max_request_bytes=2048)
    assert Override().over(settings) == (5, 7, 2048)
    assert Override(rate=1000).over(settings) == (1000, 10_000, 2048)
    assert Override(rate=0, request_bytes=4096).over(settings) == (0, 0, 4096)
