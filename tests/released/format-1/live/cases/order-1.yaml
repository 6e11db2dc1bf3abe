id: order-1
kind: win
input: Refund order 1
recording: order-1.recording.json
environment: production
source:
  trace_id: order-1
  observation: e4f53b28c301788ee7a3196536539115
  input_digest: e3d32cb5b74ee846cef7a6afec27215a
