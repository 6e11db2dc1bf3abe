id: refund-for-a-lamp
kind: win
input: I sent back order B42. Can I have my money?
then:
- Yes, please.
recording: refund-for-a-lamp.recording.json
environment: production
source:
  trace_id: refund-for-a-lamp
  observation: 25fc4356bc52c4479e9c40618fea6f62
  input_digest: dfc6b2e48f3ed9cc008f3789e0668714
metadata:
  origin: written for the demo; no model produced it
