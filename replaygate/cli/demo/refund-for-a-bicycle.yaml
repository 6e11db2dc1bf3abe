id: refund-for-a-bicycle
kind: failure
input: "I returned order E3. Refund it, please."
stubs:
  - {tool: look_up_order, result: {item: bicycle, total: 900, status: returned}}
  - {tool: refund, result: {refunded: true}}
expect:
  output: {contains: [manager]}
  tools: {calls: {refund: {max: 0}}}
