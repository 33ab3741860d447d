from hypothesis import given, settings
from hypothesis import strategies as st

from ripstop.calc.label_index import LabelIndex
from ripstop.policy.base import Key
from ripstop.policy.entities import Entity
from ripstop.policy.labels import NAMESPACE, Labels
from ripstop.policy.selector import ALL, Has, In, Substring, all_of, any_of, negate

keys, values = st.sampled_from(["a", "b", NAMESPACE]), st.sampled_from(["", "x", "xy", "y"])
selectors = st.recursive(
    st.just(ALL)
    | st.builds(Has, keys)
    | st.builds(In, keys, st.sets(values, max_size=3))
    | st.builds(Substring, keys, st.sampled_from(sorted(Substring.TESTS)), values),
    lambda inner: (
        inner.map(negate) | st.builds(all_of, inner, inner) | st.builds(any_of, inner, inner)
    ),
    max_leaves=5,
)
relabellings = st.tuples(st.integers(0, 4), st.none() | st.dictionaries(keys, values))


class Matches:
    def __init__(self):
        self.entities = {}

    def on_match(self, old, new):
        assert self.entities.pop((old or new).key, None) == old
        if new:
            self.entities[new.key] = new


@settings(max_examples=150)
@given(st.lists(selectors | relabellings, min_size=5, max_size=30))
def test_watchers_know_what_a_scan_would_find(steps):
    index, entities, watchers = LabelIndex(), {}, []
    for step in steps:
        if isinstance(step, tuple):
            key = Key("Pod", "default", str(step[0]))
            entities[key] = None if step[1] is None else Entity(key, Labels(step[1]))
            index.put(key, entities[key])
        else:
            watchers.append((step, Matches()))
            watchers[-1][1].entities = {each.key: each for each in index.watch(*watchers[-1])}
        for selector, watcher in watchers:
            scanned = {k: e for k, e in entities.items() if e and selector.matches(e.labels)}
            assert watcher.entities == scanned
            assert all(watcher in index.watchers_of(entity) for entity in scanned.values())
