"""The saved state of a SamplerOrder, in which "trail" is the replay record. See docs/order.md."""

import copy
import zlib
from typing import Any

from headrace._order import states
from headrace._order.states import State
from headrace._torch import serialisation
from headrace._torch.sampler_pass import ReplayRecord, Stage
from headrace._torch.sampler_values import Values
from headrace._torch.serialisation import Serialised


def _key_of(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


class Writer:
    """Keeps the latest text of each value, so that a state is cheap to take at every step."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], tuple[Serialised, str, str]] = {}

    def _pack(self, use: str, values: Values, texts: dict[str, str]) -> State:
        saved: State = {}
        for name, (value, in_place) in values.items():
            known = self._latest.get((use, name))
            if known is None or not (known[0] is value or known[0] == value):
                text = serialisation.pack(value)
                known = self._latest[use, name] = value, _key_of(text), text
            texts[known[1]], saved[name] = known[2], [known[1], in_place]
        return saved

    def state(self, members: State, record: ReplayRecord | None, now: Values | None) -> State:
        """`record` replays a pass that may be unfinished. `now` is for the next pass."""
        state, texts = copy.deepcopy(members), dict[str, str]()
        if record:
            state["trail"] = {
                use: self._pack(use, each, texts) for use, each in record.groups.items()
            }
            state["trail"]["seed"] = record.seed
        if now is not None:
            state["now"] = self._pack("now", now, texts)
        return states.wrap("sampler", state | {"keys": sorted(texts), "texts": texts})


def unwrap(given: Any) -> State:
    """Check the state and each of its texts, and return a deep copy."""
    state = states.unwrap("sampler", given)
    texts = state.setdefault("texts", {})
    for key in state["keys"]:
        text = texts.get(key) if isinstance(texts, dict) else None
        if not (isinstance(text, str) and text.isascii() and _key_of(text) == key):
            raise states.damaged("the checksum of one of its texts does not match")
    return copy.deepcopy(state)


def values_in(saved: State, texts: dict[str, str]) -> Values:
    return {
        name: (each, False)
        if isinstance(each, int)
        else (serialisation.unpack(texts[each[0]]), each[1])
        for name, each in saved.items()
    }


def stages_after(earlier: tuple[Stage, ...], description: State, batches: int) -> list[list[int]]:
    """The stages of an epoch after `batches` batches. `description` describes the last stage."""
    size, ranks = (description["epoch"][name] or 1 for name in ("batch_size", "world size"))
    last = Stage(size, 0, ranks, description["rank"])
    if earlier and earlier[-1]._replace(batches=0) == last:
        earlier = earlier[:-1]
    last = last._replace(batches=batches - sum(each.batches for each in earlier))
    return [list(stage) for stage in (*earlier, last) if stage.batches]


def record_in(state: State) -> ReplayRecord:
    saved = {use: group for use, group in state["trail"].items() if use not in ("seed", "marks")}
    # Version 1 has one stage, and lists the generators that the first batch did not use as "idle".
    saved["first globals"] = saved.pop("idle", {}) | saved.get("first globals", {})
    stages = state.get("stages", stages_after((), state["of"], state["batches"]))
    groups = {use: values_in(group, state["texts"]) for use, group in saved.items()}
    return ReplayRecord(groups, state["trail"]["seed"], tuple(Stage(*each) for each in stages))
