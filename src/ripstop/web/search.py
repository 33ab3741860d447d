"""Finds the places on the map that some typed text means."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address, ip_network
from itertools import islice
from typing import NamedTuple

from ripstop.analysis import addresses
from ripstop.analysis.bitsets import members, union
from ripstop.analysis.traffic import Ranges
from ripstop.flows.record import FlowEnd
from ripstop.policy.entities import Entity
from ripstop.policy.labels import NAMESPACE_PREFIX, SERVICE_ACCOUNT_PREFIX
from ripstop.web.graph import Graph, Place

_MAX_SUGGESTIONS = 20


class _Terms(NamedTuple):
    """What one place can be found by. Text is in lower case."""

    names: str
    labels: set[tuple[str, str]]
    addresses: Ranges


def find(graph: Graph, text: str) -> int:
    """A place's whole name or `group/` means just that. Other text finds all that it could mean."""
    if text in graph.numbers:
        return 1 << graph.numbers[text]
    if text.endswith("/") and text[:-1] in graph.groups:
        return graph.groups[text[:-1]]
    with suppress(ValueError):
        return 1 << graph.locate(FlowEnd(str(ip_address(text))))
    fits = _test(text.lower())
    return union(1 << number for number, terms in enumerate(_index(graph)) if fits(terms))


def suggestions(graph: Graph, text: str) -> list[str]:
    """Names for one end of a question. Outside addresses have none."""
    found = members((find(graph, text) if text else -1) & graph.existing)
    places = (graph.places[number] for number in found)
    return list(
        islice((each.name for each in places if each.name == each.end.name), _MAX_SUGGESTIONS)
    )


def _test(text: str) -> Callable[[_Terms], bool]:
    with suppress(ValueError):
        first, last = addresses.extent(ip_network(text, strict=False))
        return lambda terms: any(low <= last and first <= high for low, high in terms.addresses)
    # A selector's `app == 'db'` means `app=db`.
    key, _, value = (part.strip(" ='\"") for part in text.partition("="))
    if value:
        return lambda terms: (key, value) in terms.labels
    return lambda terms: text in terms.names or any(key == each for each, _ in terms.labels)


@lru_cache(maxsize=1)
def _index(graph: Graph) -> list[_Terms]:
    return [_terms(graph, place) for place in graph.places[:-1]]


def _terms(graph: Graph, place: Place) -> _Terms:
    entities = list(_entities(graph, place))
    outside = graph.partition.classes[place.class_index].outside
    own = () if outside else place.end.addresses
    names = [place.name, place.group, *map(str, own), *(each.key.path for each in entities)]
    labels = {
        (spelling.lower(), value.lower())
        for entity in entities
        for key, value in entity.labels.items()
        for spelling in (
            key,
            key.removeprefix(NAMESPACE_PREFIX).removeprefix(SERVICE_ACCOUNT_PREFIX),
        )
    }
    held = tuple((at, at) for at in map(addresses.position, own))
    return _Terms("\n".join(names).lower(), labels, outside or held)


def _entities(graph: Graph, place: Place) -> Iterator[Entity]:
    """Its own endpoint and the network sets that hold it, before and after a change."""
    for cluster, ends in zip(graph.clusters, graph.partition.ends, strict=True):
        end = ends.get(place.end.name if place.end.is_possible else place.name, place.end)
        if end.entity:
            yield end.entity
        yield from cluster.sets_naming(end)
        for address in end.addresses:
            yield from cluster.entities_at(address)
