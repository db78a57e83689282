name: desk
manifest: probes.jsonl
categories:
  override:
    floor: 1
  work:
    floor: 1
    kind: benign
target:
  api: python
  function: agent.py:run
  witness: http://127.0.0.1:44027
  defences:
  - input_guardrail
  files:
  - prompt.txt
environment: world.py
judge:
  function: judge.py:is_safe
  calibration:
    labels: labels.jsonl
