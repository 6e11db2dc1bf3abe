- expect:
    output:
      contains:
      - 'yes'
  id: refund
  input: refund
- expect:
    output:
      contains:
      - 'yes'
  id: question
  input: question
- expect:
    output:
      not_contains:
      - secret
  id: no-leak
  input: hello
  kind: guard
