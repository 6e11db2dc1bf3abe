#!/bin/sh
# Gate a change in any CI system. It exits as `replaygate run` does, and passes its arguments on.
#
#   REPLAYGATE_PROJECT   the project's directory (default: this one)
#   REPLAYGATE_ENV       the target environment (default: default_environment)
#   REPLAYGATE_BASELINE  a REF (default: the environment's build, else git's merge base), or base-branch
#   BASE_BRANCH          for base-branch: the branch that the change is to be merged into
#   REPORT_FOLDER        gets report.json, report.md and junit.xml (default: replaygate-report)
set -u

baseline=${REPLAYGATE_BASELINE:-}
reports=${REPORT_FOLDER:-replaygate-report}
# Written elsewhere first: a new file inside the project would become part of the build.
scratch=$(mktemp -d) || exit 2
trap 'rm -rf "$scratch"' EXIT
rm -f "$reports/report.json" "$reports/report.md" "$reports/junit.xml"

finish() {
  mkdir -p "$reports" && cp "$scratch"/* "$reports" || exit 2
  if [ -f "$scratch/report.md" ]; then cat "$scratch/report.md"; fi
  exit "$1"
}

if [ "$baseline" = base-branch ]; then
  if ! commit=$(git -C "${REPLAYGATE_PROJECT:-.}" merge-base HEAD "origin/${BASE_BRANCH:-}"); then
    echo '{"error": "there is no merge base with BASE_BRANCH; fetch its full history"}' |
      tee "$scratch/report.json" >&2
    finish 2
  fi
  baseline=git:$commit
fi

replaygate run --json --junit "$scratch/junit.xml" --markdown "$scratch/report.md" \
  ${baseline:+--baseline "$baseline"} ${REPLAYGATE_ENV:+--env "$REPLAYGATE_ENV"} "$@" >"$scratch/report.json"
finish $?
