# The paper's benchmarks: docs/benchmarks.md.
DATA ?= .bench/data
DATA_URL ?= https://github.com
PAPER := $(BIN)/python -m bench.paper
PAPER_TARGETS := bench-sop bench-lifelong bench-realfin bench-core

.PHONY: data $(PAPER_TARGETS)

data: $(READY)
	@$(PAPER) fetch --data "$(DATA)" --url "$(DATA_URL)"

# RUN takes further options of ba-sidecar run, such as --jobs 4 or --starter.
$(PAPER_TARGETS): bench-%: $(READY)
	@suites=$$($(PAPER) build $(subst core,sop lifelong,$*) --into .bench/suites \
		--data "$(DATA)" --set "$(SET)" $(if $(CACHE),--cache "$(CACHE)")) && \
	$(BIN)/ba-sidecar run $$suites \
		$(if $(MODEL),--model "$(MODEL)") $(if $(HARNESS),--harness "$(HARNESS)") \
		$(if $(MODE),--mode "$(MODE)") $(if $(LIMIT),--limit "$(LIMIT)") \
		$(addprefix --baseline ,$(BASELINE)) $(RUN)
