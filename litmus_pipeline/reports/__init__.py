"""A decision for people and for CI: terminal, HTML, JUnit and Markdown."""
