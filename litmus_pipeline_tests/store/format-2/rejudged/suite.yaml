name: suite
manifest: probes.jsonl
categories:
  override:
    floor: 0.5
source:
  format: records
  path: records.jsonl
