"""A condition as it is shown: its fields, and a sentence."""

from habitus.memory.guidance.examples import LARGEST_NUMBER
from habitus.memory.guidance.records import Condition, Then, When
from habitus.schemas.envelope import Json, label_text

_OPERATORS = {">": "above ", ">=": "at least ", "<": "below ", "<=": "at most ", "==": ""}


def show_condition(condition: Condition) -> Json:
    when, then = condition.when, condition.then
    other_rate = condition.other_hits / condition.other_support
    counted = f"{condition.hits:,} times in {condition.support:,}; otherwise {_percent(other_rate)}"
    return {
        "when": show_when(when),
        "then": {k: v for k, v in (("step", then.step), ("outcome", then.outcome)) if v},
        "rate": round(condition.hits / condition.support, 3),
        "other_rate": round(other_rate, 3),
        "support": condition.support,
        "other_support": condition.other_support,
        "text": f"When {phrase(when)}, {_happened(then)} {counted}.",
    }


def show_when(when: When) -> Json:
    value = when.value
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < LARGEST_NUMBER
    plain = int(value) if is_whole else value
    return {"field": when.field, "operator": when.operator, "value": plain}


def phrase(when: When) -> str:
    value = when.value
    if isinstance(value, str):
        text = f'"{value}"'
    elif when.operator == "==":
        text = label_text(value)
    else:
        text = f"{value:,.7f}".rstrip("0").rstrip(".")
    return f"{when.field} is {_OPERATORS[when.operator]}{text}"


def _happened(then: Then) -> str:
    if then.outcome == "failed":
        return "the run failed"
    return f"{then.step} was rejected" if then.outcome else f"the run included {then.step}"


def _percent(rate: float) -> str:
    return "under 1%" if 0 < rate < 0.005 else f"{rate:.0%}"
