"""A decision for people and for CI: terminal, HTML, JUnit and Markdown.

What is said is put together once, as `blocks`. Each format then draws the blocks, and escapes all their text.
"""
