agent:
  entrypoint: agent:reply
context:
  layers:
  - files: policy.md
    name: policy
environments:
  production:
    policy:
      require_approval: true
      require_signature: true
      trusted_keys:
      - MCowBQYDK2VwAyEASmHMV5feIngclH+GvcfEUtdKNE0C1stmnNdClLqNPXQ=
  staging: {}
store: store
