"""schemathesis calls every route of the OpenAPI document, and none answers 5xx.

For a wider search, set HABITUS_TEST_FUZZ_EXAMPLES and HABITUS_TEST_FUZZ_SEED, and
HABITUS_TEST_FUZZ_ROUTES to a regular expression.
"""

import os
import random
import re
from collections import Counter

import jsonschema
import requests
import schemathesis
from hypothesis import Phase, given, seed, settings
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode

from tests.support.fuzzing import bodies, furnishing, spoiled, with_known_names

EXAMPLES = int(os.environ.get("HABITUS_TEST_FUZZ_EXAMPLES", 2))
SEED = int(os.environ.get("HABITUS_TEST_FUZZ_SEED", 1))
ROUTES = os.environ.get("HABITUS_TEST_FUZZ_ROUTES", "")


def generated(operation, mode):
    cases = []

    @seed(SEED)
    @settings(max_examples=EXAMPLES, phases=[Phase.generate])
    @given(operation.as_strategy(generation_mode=mode))
    def collect(case):
        cases.append(case)

    try:
        collect()
    except Unsatisfiable:
        assert mode is GenerationMode.NEGATIVE  # a route with no input has no bad input
    return cases


def cases_of(operation, dice):
    """Each case as generated and then with names that exist; and good bodies with one fault."""
    good = bodies(operation)
    for mode in GenerationMode:
        for case in generated(operation, mode):
            yield case
            body = with_known_names(case.body, dice)
            tried = [body]
            if mode is GenerationMode.POSITIVE and case.media_type == "application/json":
                body = dice.choice(good) if good else body
                tried += [renewed(one, dice) for one in (body, spoiled(body, dice))]
            for one in tried:
                yield operation.Case(
                    path_parameters=with_known_names(case.path_parameters, dice),
                    query=with_known_names(case.query, dice),
                    body=one,
                    media_type=case.media_type,
                )


def renewed(body, dice):
    """An event that keeps its id would be dropped as a repeat."""
    is_event = isinstance(body, dict) and "user_id" in body and isinstance(body.get("id"), str)
    return body | {"id": f"{body['id']}{dice.random()}"} if is_event else body


def turn_of(operation):
    """Removals come last, and the widest last of all, so that the names exist for the others."""
    removes = operation.method == "delete" or operation.path.endswith("/withdraw")
    return (removes, -len(operation.path))


def test_no_route_answers_with_a_server_error(live):
    furnished = live.http.post("/v1/events?wait=true", json=furnishing()).json()["outputs"]
    assert [output for output in furnished if output["type"] == "dead-letter"] == []
    schema = schemathesis.openapi.from_url(f"{live.deployment.api_url}/openapi.json")
    operations = [result.ok() for result in schema.get_all_operations()]
    operations = [one for one in operations if re.search(ROUTES, one.label)]
    operations.sort(key=turn_of)

    faults, statuses, served = {}, Counter(), set()
    with requests.Session() as session:
        for operation in operations:
            for case in cases_of(operation, random.Random(f"{SEED} {operation.label}")):
                if operation.path.endswith("/commands") and "wait" in (case.query or {}):
                    case.query["wait"] = "0"  # a long poll
                response = case.call(session=session, headers={"X-Tenant": live.tenant})
                statuses[response.status_code] += 1
                if response.status_code < 300:
                    served.add(operation.label)
                if response.status_code >= 500 or b'"reason":"internal_error"' in response.content:
                    sent = f"{response.request.url:.300} {response.request.body!r:.600}"
                    faults[operation.label, response.content[:200]] = sent

    unserved = sorted({one.label for one in operations} - served)
    print(f"{len(operations)} routes, {statuses.total()} requests: {statuses}; no 2xx: {unserved}")
    assert not faults, "\n".join(f"{fault}\n  {sent}" for fault, sent in faults.items())
    assert len(served) > 0.7 * len(operations), "too few requests got past the routes' checks"


def test_the_server_describes_its_own_topics(live):
    channels = live.http.get("/asyncapi.json").json()["channels"]
    assert channels["events"]["address"] == live.deployment.topic("events")
    schema = live.http.get("/schemas/rule-command.json").json()
    jsonschema.validate(live.started("read").command, schema)
    assert live.http.get("/schemas/nothing.json").status_code == 404
