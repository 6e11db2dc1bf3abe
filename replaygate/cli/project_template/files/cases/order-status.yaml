id: order-status
input: Where is order 42?
stubs:
  - {tool: look_up_order, args: {order_id: "42"}, result: {status: shipped}}
expect:
  output: {contains: [shipped]}
  tools: {required: [look_up_order]}
