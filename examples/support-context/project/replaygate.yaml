context:
  budget_tokens: 2000
  layers:
    - {name: policy, files: "context/*.md", required: true}
    - {name: knowledge, files: "knowledge/*.md"}
    - {name: account, provider: crm}
default_environment: production
environments:
  staging:
    coordinates: {audience: customer}
  production:
    coordinates: {audience: customer}
    policy:
      require_approval: true
      require_signature: true
      trusted_keys: [] # walkthrough.sh puts a new key here
  internal:
    coordinates: {audience: engineer}
