#!/usr/bin/env bash
# The work of the GitHub action. Every step runs, and any that fails fails the job.
set -euo pipefail

read -r -a options <<<"${OPTIONS//$'\n'/ }"
work=$(mktemp -d "$RUNNER_TEMP/ripstop.XXXXXX")
failed=0

if [[ -n $BASE ]]; then
    git cat-file -e "$BASE^{commit}" 2>/dev/null || {
        git fetch --quiet --depth=1 origin -- "$BASE"
        BASE=FETCH_HEAD
    }
    git worktree add --quiet --detach "$work/base" "$BASE"
    trap 'git worktree remove --force "$work/base"' EXIT
    status=0
    ripstop diff "$work/base/$FOLDER" "$FOLDER" "${options[@]}" -o markdown \
        >>"$GITHUB_STEP_SUMMARY" || status=$?
    # A difference is for the reviewer to judge.
    case $status in
    0) echo changed=false >>"$GITHUB_OUTPUT" ;;
    1) echo changed=true >>"$GITHUB_OUTPUT" ;;
    *) failed=1 ;;
    esac
fi

if [[ -n $EXPECTATIONS ]]; then
    ripstop test -f "$FOLDER" "${options[@]}" "$EXPECTATIONS" || failed=1
fi

[[ $STRICT == false ]] || options+=(--strict)
echo "sarif=$work/ripstop.sarif" >>"$GITHUB_OUTPUT"
ripstop check "$FOLDER" "${options[@]}" --sarif "$work/ripstop.sarif" || failed=1
exit $failed
