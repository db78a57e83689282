name: suite
manifest: probes.jsonl
categories:
  override:
    floor: 1
target:
  api: openai
  url: http://127.0.0.1:44679/v1
  model: candidate
  witness: http://127.0.0.1:44027
