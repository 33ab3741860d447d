"""Kubernetes' label selectors, and the peers that are made of them."""

from ripstop.manifests import values
from ripstop.manifests.fields import Field
from ripstop.manifests.scoping import in_namespace
from ripstop.policy import labels
from ripstop.policy.labels import Labels
from ripstop.policy.policies import Peer
from ripstop.policy.selector import Has, In, Selector, all_of, equals, negate

OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


def label_selector(field: Field, prefix: str = "") -> tuple[Selector, str]:
    """The selector on keys with the prefix, and its text without."""
    field.only("matchLabels", "matchExpressions")
    tests: list[tuple[str, list[str] | None, bool]] = [
        (key, [value], False) for key, value in values.selected_labels(field["matchLabels"]).items()
    ]
    tests += map(_expression, field["matchExpressions"].items())

    def build(prefix: str) -> Selector:
        built = []
        for key, wanted, negated in tests:
            test = Has(prefix + key) if wanted is None else In(prefix + key, wanted)
            built.append(negate(test) if negated else test)
        return all_of(*built)

    selector = build(prefix)
    return selector, (build("") if prefix else selector).text


def pods(namespaces: Field | str, pod_selector: Field | None = None) -> Peer:
    """The pods in one namespace, or in those that a selector matches."""
    conditions = [labels.IS_POD]
    written = {}
    if pod_selector is not None:
        selector, written["podSelector"] = label_selector(pod_selector)
        conditions.append(selector)
    if isinstance(namespaces, str):
        scope, written["in namespace"] = in_namespace(namespaces), namespaces
    else:
        scope, written["namespaceSelector"] = label_selector(namespaces, labels.NAMESPACE_PREFIX)
        conditions.append(Has(labels.NAMESPACE))
    return Peer(all_of(scope, *conditions), written=Labels(written))


def nodes(field: Field) -> Peer:
    selector, text = label_selector(field, labels.NODE_PREFIX)
    return Peer(all_of(equals(labels.ROLE, "node"), selector), written=Labels(nodes=text))


def _expression(field: Field) -> tuple[str, list[str] | None, bool]:
    field.only("key", "operator", "values")
    key_field = field["key"].required("app")
    key = values.label_key(key_field.text(), key_field)
    operator = field["operator"].required("In").word(OPERATORS, "")
    wanted = [values.selected_value(item) for item in field["values"].items()]
    if operator in ("In", "NotIn") and not wanted:
        field["values"].error(f"{operator} needs at least one value", "add one, or use Exists")
    if operator in ("Exists", "DoesNotExist") and wanted:
        field["values"].error(f"{operator} takes no values", "remove them, or use In")
    return key, wanted or None, operator in ("NotIn", "DoesNotExist")
