# For the project in $REPLAYGATE_PROJECT.
load_from:
  - python_module:
      module_name: replaygate.pipelines.definitions
      attribute: defs
      location_name: replaygate
