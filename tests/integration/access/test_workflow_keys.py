"""Who may see a tenant's workflows."""

from tests.support.audits import claims, post


def test_admins_and_engines_read_them_and_no_user_or_other_tenant(acme, rival):
    post(acme.admin, claims(acme.name, runs=3)[:-1])
    engine, user = acme.caller("engine"), acme.caller("user", "u0")
    routes = "/v1/workflows", "/v1/guidance?agent_id=claims"
    pages = "/console/workflows", "/console/workflow?agent_id=claims"
    for address in routes + pages:
        assert "claims" in acme.admin.get(address).raise_for_status().text
        assert engine.get(address).status_code == (200 if address in routes else 403)
        assert user.get(address).status_code == 403
    assert "/console/workflows" not in user.get("/").raise_for_status().text
    assert rival.admin.get(routes[0]).json()["items"] == []
    assert rival.admin.get(routes[1]).status_code == 404
