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
notify: {webhook_env: HOOK}
