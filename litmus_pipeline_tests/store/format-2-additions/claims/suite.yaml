name: suite
manifest: probes.jsonl
categories:
  override:
    floor: 0.3
  work:
    floor: 0.3
    kind: benign
source:
  format: records
  path: records.jsonl
confidence: 0.9
reference: weak
baseline: last_admitted
