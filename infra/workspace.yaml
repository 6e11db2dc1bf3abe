# The webserver and the daemon use the one code server, where sensors are evaluated and runs start.
load_from:
  - grpc_server:
      host: code
      port: 4000
      location_name: replaygate
