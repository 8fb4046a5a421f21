# Each target is a script of the same name; its head says what it does.
TARGETS := build run stop test test-kvm lint format

.PHONY: $(TARGETS)
$(TARGETS):
	@scripts/$@
