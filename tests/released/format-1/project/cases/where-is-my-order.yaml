id: where-is-my-order
kind: win
input: Where is order A17?
recording: where-is-my-order.recording.json
environment: production
source:
  trace_id: where-is-my-order
  observation: 7390bd27ffff1eb847f62136e574f624
  input_digest: 5acdf7784a2c0e152bdb819d0b060a77
metadata:
  origin: written for the demo; no model produced it
