load_from:
  - python_module:
      module_name: litmus_pipeline.definitions
      location_name: litmus
