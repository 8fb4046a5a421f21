# Each target is a script of the same name; its head says what it does.
TARGETS := build run stop test test-kvm bench lint format
TARGETS += package install uninstall test-package
TARGETS += image kind test-kubernetes

.PHONY: $(TARGETS)
$(TARGETS):
	@scripts/$@
