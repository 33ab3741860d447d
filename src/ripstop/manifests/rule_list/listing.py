"""The one-line rules of a cluster, numbered in the order of judgement."""

from collections.abc import Iterable
from typing import NamedTuple

from ripstop.manifests.document import Document
from ripstop.manifests.one_line import COMMENT, OneLineRule
from ripstop.policy.one_line import ONE_LINE_TIERS
from ripstop.policy.policies import Policy, policy_sort_key


class Listed(NamedTuple):
    number: int
    document: Document
    policy: Policy
    rule: OneLineRule | None
    """None for a policy of these tiers that was written or edited by hand."""

    @property
    def text(self) -> str:
        return self.rule.text if self.rule else str(self.policy.key)

    @property
    def comment(self) -> str:
        return str((self.document.body["metadata"].get("annotations") or {}).get(COMMENT, ""))

    @property
    def place(self) -> tuple[int, tuple[float, str]]:
        return ONE_LINE_TIERS.index(self.policy.tier), policy_sort_key(self.policy)

    def __str__(self) -> str:
        return f"rule {self.number} ({self.text})"


def listed_rules(documents: Iterable[Document]) -> list[Listed]:
    return numbered(
        Listed(0, each, each.object, OneLineRule.of(each))
        for each in documents
        if isinstance(each.object, Policy) and each.object.tier in ONE_LINE_TIERS
    )


def numbered(rules: Iterable[Listed]) -> list[Listed]:
    ordered = sorted(rules, key=lambda each: each.place)
    return [each._replace(number=number) for number, each in enumerate(ordered, start=1)]
