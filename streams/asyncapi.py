"""The AsyncAPI 3 document of the topics that engines write and read."""

from importlib.metadata import version

from habitus.engine.topics import TYPES_WITH_A_TOPIC, Topics
from habitus.schemas.catalog import EVENT_TYPES
from habitus.schemas.documents import TYPES, definitions
from habitus.schemas.envelope import Event, Json, Tick
from habitus.schemas.rules import CacheInvalidated

_SCHEMAS = "#/components/schemas/"
_ABOUT = (
    "Engines publish events, and habitus answers on the output topics. Every input topic takes "
    "every type of event. An output may be delivered again, with the same `id`."
)
_KEY = {"kafka": {"key": {"type": "string", "description": "The event's `user_id`."}}}


def asyncapi(prefix: str) -> Json:
    topics, schemas = Topics(prefix), definitions(TYPES, _SCHEMAS)
    _share_envelope(schemas)
    messages = {name: _message(name, schemas) for name in TYPES}
    carried = {topic: {name: _ref(name)} for topic, name in topics.type_of.items()}
    carried[topics.events] = {name: _ref(name) for name in EVENT_TYPES}
    for name in TYPES_WITH_A_TOPIC:
        # `type` may be left out on the type's own topic, and only there.
        schemas[TYPES[name].__name__]["required"].remove("type")
        typed = {"allOf": [messages[name]["payload"], {"required": ["type"]}]}
        carried[topics.events][name] = _message(name, schemas) | {"payload": typed}
    for name, topic in topics.output_of.items():
        carried.setdefault(topic, {})[name] = _ref(name)

    channels, operations = {}, {}
    for topic, kinds in carried.items():
        channel = topic.removeprefix(prefix)
        action = "receive" if topic in topics.inputs else "send"
        channels[channel] = {"address": topic, "messages": kinds}
        operations[f"{action}-{channel}"] = {
            "action": action,
            "channel": {"$ref": f"#/channels/{channel}"},
        }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "habitus", "version": version("habitus"), "description": _ABOUT},
        "defaultContentType": "application/json",
        "channels": channels,
        "operations": operations,
        "components": {"messages": messages, "schemas": schemas},
    }


def _share_envelope(schemas: dict[str, Json]) -> None:
    """The fields that most events have alike stand once."""
    fields = schemas[CacheInvalidated.__name__]["properties"]
    common = {name: fields[name] for name in Event.__struct_fields__}
    schemas["Envelope"] = {"type": "object", "properties": common}
    for model in EVENT_TYPES.values():
        schema = schemas[model.__name__]
        own = {k: field for k, field in schema["properties"].items() if field != common.get(k)}
        if model is not Tick:  # its `user_id` may be empty
            schema |= {"allOf": [{"$ref": f"{_SCHEMAS}Envelope"}], "properties": own}


def _message(name: str, schemas: dict[str, Json]) -> Json:
    model = TYPES[name].__name__
    message: Json = {"name": name, "payload": {"$ref": _SCHEMAS + model}}
    if about := schemas[model].get("description"):
        message["summary"] = about.splitlines()[0]
    if name in EVENT_TYPES:
        return message | {"bindings": _KEY}
    return message | {"correlationId": {"location": "$message.payload#/caused_by"}}


def _ref(name: str) -> Json:
    return {"$ref": f"#/components/messages/{name}"}
