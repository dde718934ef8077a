"""Find lasting instructions in what a person typed, and hold them for approval."""
