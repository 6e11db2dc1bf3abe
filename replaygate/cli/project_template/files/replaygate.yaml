agent:
  entrypoint: agent:reply   # module:function, called once for each user turn
  # python: .venv/bin/python

# Only tools of effect `none` really run in replay. One with no effect counts as write_irreversible.
# An entry applies to the @replaygate.tool, or else the project's function, of that name.
# tools:
#   "get_*": {effect: read}
#   refund: {effect: spend, ignore_args: [request_id]}

# context:
#   layers:
#     - {name: policy, files: "context/*.md", required: true}
