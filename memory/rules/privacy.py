"""Keeps e-mail addresses, phone numbers and card numbers out of rules."""

import re
from collections.abc import Iterator
from typing import Any

import re2

from habitus.schemas.errors import Refusal

_EMAIL = re2.compile(r"[\pL\pN_%+-]@[\pL\pN-]+(?:\.[\pL\pN-]+)*\.\pL{2,}")
# Digits, with the separators of a phone or card number, that are not part of a longer word.
_NUMBER = re.compile(r"(?<![\w.-])[+(]?\d(?:[ ().-]{0,2}\d){6,24}(?![\w-]|\.\d)", re.ASCII)
_WRITTEN_AS_PHONE = re.compile(
    r"\+.*|(1[ .-]?)?\(?[2-9]\d\d[ ).-]{1,2}\d{3}[ .-]\d{4}"
    r"|\(?0\d{1,4}[ ).-]{1,2}\d{2,}([ .-]\d{2,})*"
)
_DATE = re.compile(r"\d\d[.-]\d\d[.-]\d{4}( \d\d)?")
_PHONE_FIELD = re.compile(r"phone|mobile|msisdn|(?<![a-z])(tel|fax|cell)(?![a-z])", re.IGNORECASE)


def refuse_private_data(value: Any, place: str) -> None:
    for where, text, about_phones in _texts(value, place, False):
        if kind := _private_kind(text, about_phones):
            raise Refusal("private_data", f"{where}: holds {kind}, which a rule must not store")


def _texts(value: Any, place: str, about_phones: bool) -> Iterator[tuple[str, str, bool]]:
    if isinstance(value, dict):
        about_phones = about_phones or bool(_PHONE_FIELD.search(str(value.get("field", ""))))
        for key, item in value.items():
            yield place, key, False
            yield from _texts(
                item, f"{place}.{key}", about_phones or bool(_PHONE_FIELD.search(key))
            )
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, place, about_phones)
    elif isinstance(value, str | int):
        # Patterns escape their dots and plus signs.
        yield place, str(value).replace("\\", ""), about_phones


def _private_kind(text: str, about_phones: bool) -> str | None:
    if "@" in text and _EMAIL.search(text):
        return "an e-mail address"
    for number in _NUMBER.findall(text):
        digits = [int(character) for character in number if character.isdigit()]
        if _is_card(digits):
            return "a card number"
        looks_like_phone = _WRITTEN_AS_PHONE.fullmatch(number) and not _DATE.fullmatch(number)
        if len(digits) <= 15 and (about_phones or (len(digits) >= 9 and looks_like_phone)):
            return "a phone number"
    return None


def _is_card(digits: list[int]) -> bool:
    """Issuers' numbers start with 2 to 6, which keeps epoch milliseconds out; the rest is Luhn."""
    if not (13 <= len(digits) <= 19 and 2 <= digits[0] <= 6):
        return False
    doubled = (sum(divmod(digit * 2, 10)) for digit in digits[-2::-2])
    return (sum(digits[-1::-2]) + sum(doubled)) % 10 == 0
