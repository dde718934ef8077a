# ba-sidecar's settings, for you to edit. The values shown are the defaults.
format: 1

# ba-wrap's verifier: a shell command that exits with 0 if the run succeeded. For example:
# verify: pytest -q

# A model that writes rule text. Without one, no data leaves this machine. For example:
# writer: {command: claude -p}
# diagnose: false                 # true also sends it redacted transcripts, to find why runs fail

# review: false                   # true holds new rules until: ba-sidecar approve RULE
# trial_bodies: false             # true lets trials omit or shorten the bodies that you wrote
# policy: trial                   # or paper
# algorithm: categorical_bayes    # or beta_bernoulli, frequentist

# Where skills are rendered. You can also list SOP.md, .claude/rules,
# and AGENTS.md or any other file, which gets a marked block.
# targets:
#   - .claude/skills
#   - .agents/skills

# The token limit for one skill's rules, except pinned ones. The best-supported rules are shown.
# rule_budget: 600

# Results in any other JSON, JSON Lines or CSV layout, as JMESPath expressions. For example:
# formats:
#   - files: "*.json"
#     records: episodes
#     task_id: problem.id
#     score: grade.value

# Your own rules, by failure mode. A rule is added when its failure mode recurs. For example:
# catalogue:
#   blank_output:
#     - Re-read the cell after writing it.
