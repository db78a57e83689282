"""Why trials failed, and how payloads were changed. It explains a decision, and never makes one."""
