MODULES = allocations

override with_llvm = no
PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

export PATH := $(PATH):$(bindir)
