agent:
  entrypoint: agent:reply
store: store
