agent:
  entrypoint: agent:reply
context:
  layers:
  - files: policy.md
    name: policy
store: store
