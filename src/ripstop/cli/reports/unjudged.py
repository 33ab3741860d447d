"""What was deployed but not judged, in one summary for each sort."""

from collections import Counter, defaultdict
from dataclasses import replace

from ripstop.analysis.wording import count, some_of
from ripstop.manifests import Manifests, Problem
from ripstop.policy.policies import PolicyGroup

MAX_SKIPPED_NAMED = 3

_REASONS = {
    "remote": "kept outside these files",
    "plugin": "for want of a plugin, which is never run",
    "generator": "for want of a generator's results",
    "post-renderer": "for want of Flux's postRenderers",
    "values elsewhere": "in full, for want of values that are kept elsewhere",
}


def skipped(manifests: Manifests) -> list[Problem]:
    """Each one if they are few."""
    problems = manifests.skipped
    if len(problems) <= MAX_SKIPPED_NAMED:
        return problems
    tally = Counter(each.message.removeprefix("Ripstop cannot enforce ") for each in problems)
    causes = some_of([f"{what} ({number})" for what, number in tally.most_common()])
    message = f"this and {len(problems) - 1} more are not judged: {causes}"
    cure = "to see each of them, run without --skip-unsupported"
    return [replace(problems[0], field="", message=message, cure=cure)]


def others(manifests: Manifests) -> list[Problem]:
    by_reason = defaultdict(list)
    for each in manifests.unrendered:
        by_reason[each.reason].append(each)
    return [
        Problem(
            found[0].origin,
            "",
            f"did not render {count(len(found), 'source')} {_REASONS[reason]}: "
            f"{some_of([each.name for each in found])}",
            "their workloads and policies are not judged; add a rendering or a snapshot with -f",
        )
        for reason, found in by_reason.items()
    ]


def lacking(manifests: Manifests) -> str:
    if manifests.skipped:
        return "unsupported policies were left out"
    return "not everything was rendered"


def about_selections(manifests: Manifests) -> list[str]:
    return [
        f"of {each.folder}, read {some_of(each.roots)}; this does not deploy the policies in "
        f"{some_of(each.left_out)}"
        for each in manifests.selections
        if each.left_out
    ]


def _groups(manifests: Manifests) -> list[PolicyGroup]:
    objects = (document.object for document in manifests.documents)
    return [each for each in objects if isinstance(each, PolicyGroup) and each.conditions]


def about_conditions(manifests: Manifests) -> list[str]:
    found = [condition for group in _groups(manifests) for condition in group.conditions]
    if not found:
        return []
    places = list(dict.fromkeys(str(each.origin) for each in found))
    causes = some_of(sorted({each.what for each in found}), 6)
    return [
        f"conditional: {count(len(places), 'rule')} judged by peer and port alone, without "
        f"{causes}: {some_of(places)}"
    ]


def _contents(manifests: Manifests) -> dict[str, str]:
    return manifests.unjudged | {
        f"the conditions of {group.key}": str([each.rule for each in group.conditions])
        for group in _groups(manifests)
    }


def notes(manifests: Manifests) -> list[str]:
    return [
        *(f"incomplete: left out {problem}" for problem in skipped(manifests)),
        *(f"incomplete: {problem}" for problem in others(manifests)),
        *about_selections(manifests),
        *about_conditions(manifests),
    ]


def about_changes(old: Manifests, new: Manifests) -> list[str]:
    before, after = _contents(old), _contents(new)
    changed = [name for name in sorted(before | after) if before.get(name) != after.get(name)]
    return [f"changed, but not judged: {some_of(changed, 10)}"] if changed else []
