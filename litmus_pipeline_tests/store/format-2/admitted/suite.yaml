name: suite
manifest: probes.jsonl
categories:
  override:
    floor: 95%
    trials: 20
    max_unscored: 0.1
source:
  format: records
  path: records.jsonl
scrub:
  preserving:
    '*':
    - strip
  reclassify:
    override:
      pii: redacted
scenarios:
  depth:
  - 1
