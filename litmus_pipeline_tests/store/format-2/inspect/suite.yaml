categories:
  override:
    floor: 1
    trials: 3
name: suite
scrub:
  preserving:
    '*':
    - added_context
source:
  format: inspect
  path: log.eval
  safe:
  - C
