"""Why trials failed, and how payloads were changed. It explains a decision, and never makes one.

flips.py       why a category passes under one seed and fails under another
conditions.py  the depth, prefix length or payload family at which trials fail
alignment.py   which words of a payload were changed
changes.py     the kind of change that a payload met on its way to the model
defanging.py   signs that such a change weakened the attack
frames.py      the pandas frames of records that flips and conditions work on
"""
