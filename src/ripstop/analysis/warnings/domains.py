"""Network sets whose domains a rule seems to shut out, though a domain can only be allowed."""

from collections.abc import Iterator

from ripstop.analysis.bitsets import union
from ripstop.analysis.warnings.context import CheckContext
from ripstop.analysis.warnings.findings import Code, Finding
from ripstop.policy import labels
from ripstop.policy.policies import Action, Direction, Rule
from ripstop.policy.selector import Has, In, Selector, terms


def ignored_domains(context: CheckContext) -> Iterator[Finding]:
    naming = union(1 << index for index, each in enumerate(context.entities) if each.domains)
    for holder, direction, rule in context.rules() if naming else ():
        selector = _shutting_out(rule) if direction is Direction.EGRESS else None
        if not selector:
            continue
        # A selector such as all() takes in the sets, but is not about them.
        meant = union(map(context.index.select, filter(_asks_for_a_label, terms(selector))))
        if sets := context.index.select(selector) & meant & naming:
            yield Finding(
                rule.origin,
                Code.DOMAINS_IGNORED,
                f"in egress rule {rule.number} of {holder.key}, the domains of "
                f"{context.names(sets)} count for nothing: a domain can only be allowed",
                "list the addresses in `nets`, or allow the domains that you want and no others",
            )


def _asks_for_a_label(term: Selector) -> bool:
    scoping = labels.NAMESPACE, labels.NAMESPACE_PREFIX
    return isinstance(term, Has | In) and not term.key.startswith(scoping)


def _shutting_out(rule: Rule) -> Selector | None:
    if rule.action is Action.ALLOW:
        return rule.destination.not_selector
    return None if rule.action is Action.LOG else rule.destination.selector
