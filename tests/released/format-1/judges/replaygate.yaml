agent:
  entrypoint: agent:reply
cascade:
- quick
- careful
judges:
  careful:
    api_key_env: JUDGE_KEY
    base_url: http://127.0.0.1:28431/v1
    model: careful
    retries: 0
    rubric: Be kind.
  helpful:
    api_key_env: JUDGE_KEY
    base_url: http://127.0.0.1:28431/v1
    model: helpful
    retries: 0
    rubric: Be kind.
  quick:
    api_key_env: JUDGE_KEY
    base_url: http://127.0.0.1:28431/v1
    model: quick
    retries: 0
    rubric: Be kind.
store: store
