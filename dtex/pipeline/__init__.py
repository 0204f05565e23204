"""The stages that tasks share, in order: reading, scanning, extraction, queries, search, scoring and decisions."""
