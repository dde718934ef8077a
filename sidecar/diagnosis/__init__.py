"""Find why runs failed with a model, and write rules from those causes."""
