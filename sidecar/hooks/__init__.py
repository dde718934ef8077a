"""Hooks for Claude Code and Codex, which offer skills, verify turns and record them."""
