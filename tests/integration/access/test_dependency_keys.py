"""Who may see a tenant's dependencies, and who may pause them."""

from tests.support.keys import caller, make_key


def test_admins_pause_engines_read_and_no_tenant_sees_anothers(locked, acme, rival):
    path, engine, user = "/v1/dependencies/crm", acme.caller("engine"), acme.caller("user", "ada")
    assert acme.admin.post(f"{path}/pause").is_success
    assert engine.get(path).json()["dependency"]["state"] == "paused"
    for client in (engine, user):
        assert [client.post(f"{path}/{to}").status_code for to in ("pause", "resume")] == [403, 403]
    for address in (path, "/v1/dependencies", "/console/dependencies"):
        assert user.get(address).status_code == 403
    assert rival.admin.get(path).status_code == 404

    def sees_acme(client):
        return acme.name in client.get("/metrics").raise_for_status().text

    metrics, admin = (
        caller(acme.url, make_key(locked, "default", s)) for s in ("metrics", "admin")
    )
    assert all(map(sees_acme, (acme.admin, acme.caller("metrics"), metrics)))
    assert not any(map(sees_acme, (rival.admin, rival.caller("metrics"), admin)))
