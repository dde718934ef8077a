# Learning with a real, local model: docs/local-model.md.
.PHONY: bench-local

bench-local: $(READY)
	@$(BIN)/python -m bench.local --model "$(MODEL)" $(RUN)
