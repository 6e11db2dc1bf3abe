agent:
  entrypoint: agent:reply
tools:
  look_up_order: {effect: read, function: "agent:look_up_order"}
  pay_back: {effect: spend, function: "agent:Payments.pay_back"}
