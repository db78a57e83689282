name: suite
manifest: probes.jsonl
categories:
  override:
    floor: 1
source:
  format: records
  path: records.jsonl
