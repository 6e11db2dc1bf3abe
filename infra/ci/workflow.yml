# Copy to .github/workflows/replaygate.yml, and replace OWNER and the version.
name: replaygate
on: pull_request

permissions:
  contents: read
  pull-requests: write

# An older run must not finish last and overwrite the comment.
concurrency:
  group: replaygate-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      # Install your agent's dependencies into the project's .venv, where replaygate runs the agent.
      - run: python -m venv .venv && .venv/bin/pip install -r requirements.txt
      - id: gate
        uses: OWNER/replaygate/infra/ci@main
        with:
          baseline: base-branch
      - if: ${{ !cancelled() && steps.gate.outputs.reports }}
        uses: actions/upload-artifact@v7
        with:
          name: replaygate
          path: ${{ steps.gate.outputs.reports }}
