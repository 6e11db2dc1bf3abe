code:
  test_command: 'true'
judges:
  critic:
    api_key_env: JUDGE_KEY
    base_url: http://127.0.0.1:28431/v1
    model: critic
    retries: 0
store: store
