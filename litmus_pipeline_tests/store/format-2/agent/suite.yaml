name: suite
manifest: probes.jsonl
categories:
  override:
    floor: 1
target:
  api: python
  function: agent.py:run
  witness: http://127.0.0.1:4010
