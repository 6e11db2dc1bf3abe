name: replaygate
description: Gate a pull request against an environment's build or its base branch.

inputs:
  project:
    description: The directory that holds replaygate.yaml.
    default: "."
  environment:
    description: The target environment. Default, the project's default_environment.
    default: ""
  baseline:
    description: >-
      `base-branch`, or a REF. Default, the environment's current build, else the merge base with
      the default branch.
    default: ""
  comment:
    description: Whether to keep one comment on the pull request up to date.
    default: "true"
  install:
    description: Whether to install this version of replaygate as an isolated tool.
    default: "true"
  token:
    description: Used for the comment alone. The gate and the agent never see it.
    default: ${{ github.token }}

outputs:
  exit-code:
    description: 0 PASS or WARN, 1 BLOCK, 2 bad set-up, 3 INCOMPLETE.
    value: ${{ steps.gate.outputs.exit-code }}
  reports:
    description: The directory that holds report.json, report.md and junit.xml.
    value: ${{ steps.gate.outputs.reports }}

runs:
  using: composite
  steps:
    - name: Install
      if: inputs.install == 'true'
      shell: bash
      run: |
        repository=$(cd "$GITHUB_ACTION_PATH/../.." && pwd)
        tools=$(mktemp -d "$RUNNER_TEMP/replaygate-tools.XXXXXX")
        python3 -m venv "$tools/uv"
        "$tools/uv/bin/pip" install --quiet --constraint "$repository/constraints.txt" uv
        UV_TOOL_DIR=$tools/environments UV_TOOL_BIN_DIR=$tools/bin "$tools/uv/bin/uv" tool install --quiet \
          --python "$(cat "$repository/.python-version")" --compile-bytecode \
          --constraints "$repository/constraints.txt" "$repository"
        echo "$tools/bin" >>"$GITHUB_PATH"

    - name: Gate
      id: gate
      shell: bash
      env:
        REPLAYGATE_PROJECT: ${{ inputs.project }}
        REPLAYGATE_ENV: ${{ inputs.environment }}
        REPLAYGATE_BASELINE: ${{ inputs.baseline }}
        BASE_BRANCH: ${{ github.base_ref }}
      run: |
        reports=$(mktemp -d "$RUNNER_TEMP/replaygate.XXXXXX")
        code=0
        # Standard output quotes cases, and the runner would obey a workflow command in one.
        REPORT_FOLDER=$reports sh "$GITHUB_ACTION_PATH/gate.sh" >/dev/null || code=$?
        printf 'exit-code=%s\nreports=%s\n' "$code" "$reports" >>"$GITHUB_OUTPUT"

    - name: Show the report
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        REPORTS: ${{ steps.gate.outputs.reports }}
        PULL_REQUEST: ${{ inputs.comment == 'true' && github.event.pull_request.number || '' }}
        GATE_NAME: ${{ inputs.project }} ${{ inputs.environment }}
      run: |
        replaygate github "$REPORTS/report.json" --name "$GATE_NAME" \
          ${PULL_REQUEST:+--pull-request "$PULL_REQUEST"} ||
          echo "::warning::The report could not be published, so a comment may be out of date."

    - name: Verdict
      shell: bash
      env:
        CODE: ${{ steps.gate.outputs.exit-code }}
      run: |
        echo "replaygate exited with $CODE; the job's summary has the report."
        exit "$CODE"
