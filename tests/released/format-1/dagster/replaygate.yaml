agent:
  entrypoint: agent:reply
context:
  layers:
  - files: rules/*.md
    name: rules
    rules: true
operations:
  inbox: inbox
  nightly_live:
    max_trials: 8
  settle_s: 0
store: store
