categories:
  override:
    floor: 1
    trials: null
manifest: probes.jsonl
name: suite
source:
  format: inspect
  path: log.json
  safe:
  - C
