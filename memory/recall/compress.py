"""Deciding what compress does. It only ever cuts whole sentences, and writes none of its own.

A turn that is said again is merged into its latest telling. Of the rest of a conversation, the
sentences that tell least go. What one speaker has left is then joined into passages of up to
about `longest` characters.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from habitus.memory.recall.conversations import fingerprint
from habitus.memory.recall.digest import Rarity, substance
from habitus.memory.recall.periods import says_when
from habitus.memory.recall.records import Memory
from habitus.memory.recall.words import NEGATIONS, listed, stem, words
from habitus.schemas.recall import Merge
from habitus.schemas.times import DAY

_SENTENCE_END = re.compile(r"(?<!\b[A-Z][a-z]\.)(?<!\b[A-Z]\.)(?<=[.!?])\s+|(?<=[。\n])")
_NAME_OR_NUMBER = re.compile(r"(?<=[a-z] )[A-Z]\w+|\w*\d\w*")
_FILLER = listed("a an the really just very so actually well oh also again please")
_ABOUT_ONESELF = listed("i my me we our us")
_ABOUT_THE_OTHER = listed("you your")
_YES_OR_NO = listed("yes yeah yep sure nope") | NEGATIONS
_LONG_SENTENCE = 160  # characters
_CUT = 0.38  # of a conversation's text, unless more of it is only small talk
_RARE = 2  # a word that no more memories have is never cut


@dataclass(slots=True)
class _Sentence:
    text: str
    said: set[str]
    kept: bool = True


@dataclass(slots=True)
class _Passage:
    memories: list[Memory] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)


def plan(memories: Sequence[Memory], before: int, longest: int) -> list[Merge]:
    """What was compressed once is never cut again, and what feedback named is never touched."""
    paired = set(_short_exchanges(memories))
    old = [m for m in memories if m.time < before and not m.marked and m.place not in paired]
    tellings: defaultdict[object, list[Memory]] = defaultdict(list)
    for memory in old:
        tellings[_voice(memory), _gist(memory.text)].append(memory)
    merges: list[Merge] = []
    conversations: defaultdict[str, list[Memory]] = defaultdict(list)
    for same in tellings.values():
        if len(same) > 1:
            same.sort(key=lambda memory: (-memory.time, -memory.place))
            merges.append(_merge(same, same[0].text))
        elif not same[0].sources:
            conversations[same[0].conversation_id].append(same[0])
    rarity = Rarity(memory.text for memory in memories)
    speakers = {term for name in {m.speaker for m in memories} for term in substance(name or "")}
    for turns in conversations.values():
        merges += _condense(turns, rarity, speakers, longest)
    return merges


def _short_exchanges(memories: Sequence[Memory]) -> Iterator[int]:
    """The places of each answer such as "Yes, I am" or "Blue", and of the question before it.

    Neither means anything without the other, and the same words elsewhere are not a repeat.
    """
    latest: dict[str, Memory] = {}
    for answer in memories:
        asked, latest[answer.conversation_id] = latest.get(answer.conversation_id), answer
        if asked is None or not asked.text.rstrip().endswith(("?", "\uff1f")):
            continue
        said = substance(answer.text)
        is_short = len(said) == 1 or not (said or _YES_OR_NO.isdisjoint(words(answer.text)))
        if is_short and (asked.role, asked.speaker) != (answer.role, answer.speaker):
            yield from (asked.place, answer.place)


def _voice(memory: Memory) -> object:
    return memory.role, memory.speaker, tuple(sorted(memory.labels.items()))


def _gist(text: str) -> object:
    """Order, numbers, signs and negations all count, so that a repeat is never a correction."""
    said = tuple(stem(word) for word in words(text) if word not in _FILLER)
    return (said, tuple(re.findall(r"[^\w\s.,!'\u2019]", text))) if said else text


def _merge(memories: list[Memory], text: str) -> Merge:
    return Merge(places=[m.place for m in memories], digest=fingerprint(memories), text=text)


def _condense(
    turns: list[Memory], rarity: Rarity, speakers: set[str], longest: int
) -> Iterator[Merge]:
    split = [
        [
            _Sentence(s.strip(), substance(s) - speakers)
            for s in _SENTENCE_END.split(t.text)
            if s.strip()
        ]
        for t in turns
    ]
    _cut([sentence for sentences in split for sentence in sentences], rarity)
    by_voice: defaultdict[object, list[_Passage]] = defaultdict(list)
    for turn, sentences in zip(turns, split, strict=True):
        kept = [sentence.text for sentence in sentences if sentence.kept]
        text = turn.text if len(kept) == len(sentences) else " ".join(kept)
        _join(by_voice[_voice(turn)], turn, text.strip(), longest)
    for passage in (passage for passages in by_voice.values() for passage in passages):
        text = " ".join(passage.texts) or passage.memories[0].text
        if len(passage.memories) > 1 or text != passage.memories[0].text:
            yield _merge(passage.memories, text)


def _cut(sentences: list[_Sentence], rarity: Rarity) -> None:
    room = _CUT * sum(len(sentence.text) for sentence in sentences)
    for sentence in sorted(sentences, key=lambda sentence: _worth(sentence, rarity)):
        if _is_a_fact(sentence, rarity):
            continue
        if room > 0 or not sentence.said:
            sentence.kept, room = False, room - len(sentence.text)


def _worth(sentence: _Sentence, rarity: Rarity) -> float:
    """What people say of themselves is asked for later. Their remarks on each other seldom are."""
    said = set(words(sentence.text))
    weight = 3 if said & _ABOUT_ONESELF else 0.5 if said & _ABOUT_THE_OTHER else 1
    return weight * rarity.of(sentence.said) / (len(sentence.text) + _LONG_SENTENCE)


def _is_a_fact(sentence: _Sentence, rarity: Rarity) -> bool:
    """Names, numbers, dates, denials and rare words are never cut; nor is a bare yes or no."""
    text, said = sentence.text, set(words(sentence.text))
    if said <= {"yes", "no"} or any(rarity.counts[term] <= _RARE for term in sentence.said):
        return True
    named = substance(" ".join(_NAME_OR_NUMBER.findall(text))) & sentence.said
    denies = not said.isdisjoint(NEGATIONS) and not said.isdisjoint(_ABOUT_ONESELF)
    return not text.endswith("?") and bool(named or denies or says_when(text))


def _join(passages: list[_Passage], turn: Memory, text: str, longest: int) -> None:
    """A passage takes the id and the time of its first turn that still says something."""
    if not passages or (text and not _has_room(passages[-1], turn.time, text, longest)):
        passages.append(_Passage())
    passage = passages[-1]
    passage.memories.insert(0 if text and not passage.texts else len(passage.memories), turn)
    passage.texts += [text] if text else []


def _has_room(passage: _Passage, time: int, text: str, longest: int) -> bool:
    """A conversation can last for months, and what joins a passage is dated with it."""
    if not passage.texts:
        return True
    fits = sum(map(len, passage.texts)) + len(text) <= longest
    return fits and abs(time - passage.memories[0].time) < DAY
