# The released projects are data, and one of them contains a generated test module.
collect_ignore_glob = ["format-*"]
