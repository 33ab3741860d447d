"""What was deployed but not judged, in one summary for each sort."""

from collections import Counter, defaultdict
from dataclasses import replace

from ripstop.analysis.wording import count, some_of
from ripstop.manifests import Manifests, Problem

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


def notes(manifests: Manifests) -> list[str]:
    return [
        *(f"incomplete: left out {problem}" for problem in skipped(manifests)),
        *(f"incomplete: {problem}" for problem in others(manifests)),
        *about_selections(manifests),
    ]


def about_changes(old: Manifests, new: Manifests) -> list[str]:
    names = sorted(old.unjudged | new.unjudged)
    changed = [name for name in names if old.unjudged.get(name) != new.unjudged.get(name)]
    return [f"changed, but not judged: {some_of(changed, 10)}"] if changed else []
