EXTENSION = pg_local_cache
MODULE_big = pg_local_cache
DATA = $(wildcard sql/*.sql)
OBJS = $(patsubst %.c,%.o,$(sort $(wildcard src/*.c)))

REGRESS = $(basename $(notdir $(sort $(wildcard test/sql/*.sql))))
REGRESS_OPTS = --inputdir=test --outputdir=test/run --load-extension=pg_local_cache --encoding=UTF8
ISOLATION = $(basename $(notdir $(sort $(wildcard test/specs/*.spec))))
ISOLATION_OPTS = $(REGRESS_OPTS)
# The one database that the server under test serves.
override ISOLATION_TESTDB = contrib_regression
EXTRA_CLEAN = test/run

# The rollout computes the same hash to tell whether a server runs these sources.
SOURCES = $(sort Makefile pg_local_cache.control $(DATA) $(wildcard src/*.c src/*.h))
BUILD_ID := $(shell cat $(SOURCES) | sha256sum | cut -c1-16)

# PostgreSQL loads libraries into one namespace, and hides their symbols only from 16 on.
PG_CFLAGS = -fvisibility=hidden
PG_CPPFLAGS = -DBUILD_ID='"$(BUILD_ID)"' -D'PGDLLEXPORT=__attribute__((visibility("default")))'

# Nothing here gains from JIT inlining, and bitcode would need clang.
override with_llvm = no

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

# Some installations keep the compiler that built them beside their programs.
export PATH := $(PATH):$(bindir)
override CFLAGS += -Wno-declaration-after-statement

$(OBJS): $(wildcard src/*.h)
src/pg_local_cache.o: $(SOURCES)

.PHONY: build-id
build-id:
	@echo $(BUILD_ID)
