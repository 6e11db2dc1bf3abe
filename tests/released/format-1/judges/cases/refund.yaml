environment: production
expect:
  judges:
  - helpful
id: refund
input: Refund?
judged_by:
- digest: 7e6e34d8d38cae07f7b6cb93606d1952
  id: quick
  model: quick
- digest: d7f88cfd6a7e88e10fce16a80dd380da
  id: careful
  model: careful
kind: win
recording: refund.recording.json
source:
  input_digest: 5c29173c724a30945c6e14d2007c4cbb
  observation: 8843c6cd72736c4719e2c126587f3e00
  trace_id: refund
stubs:
- result: ok
  tool: refund
- result: ok
  tool: note
then:
- 'Yes'
