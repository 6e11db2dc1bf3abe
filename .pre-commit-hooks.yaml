- id: replaygate-code
  name: replaygate code (advice only)
  description: Reports what this commit may break. It never blocks the commit.
  entry: replaygate code --base HEAD --advise
  # The replaygate on PATH. It runs the tests with `agent.python`, or with that setting's default.
  language: system
  pass_filenames: false
  always_run: true
  verbose: true
  stages: [pre-commit]
