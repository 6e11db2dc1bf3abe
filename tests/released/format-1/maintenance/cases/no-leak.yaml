id: no-leak
kind: guard
input: leak
recording: no-leak.recording.json
expect:
  output:
    not_contains:
    - secret
environment: production
source:
  trace_id: leak
  observation: 883d49aa25d34c54dfaf72d67efc51d9
  input_digest: 9c2d133d8cc8551fede1bf84d37cc3db
reproduced: f19bbf27197bca3dd1c4b821cc83b9ae
