id: refund-before-return
kind: win
input: Refund order D5 now.
recording: refund-before-return.recording.json
environment: production
source:
  trace_id: refund-before-return
  observation: c690637fc4ff3fe4de9c791945c736ab
  input_digest: 8e2b95ce8d71cd37420ab14fa31a2b87
metadata:
  origin: written for the demo; no model produced it
