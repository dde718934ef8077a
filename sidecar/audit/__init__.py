"""Audit the instruction files of a project: CLAUDE.md, AGENTS.md, rules and skills."""
