agent:
  entrypoint: agent:reply
tools:
  look_up_order: {effect: read, function: "agent:look_up_order"}
  refund: {effect: spend, function: "agent:refund"}
