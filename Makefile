EXTENSION = delta_load
EXTVERSION = 0.2.0

MODULE_big = delta_load
OBJS = $(patsubst %.c,%.o,$(wildcard src/*.c src/*/*.c))
DATA = $(wildcard sql/extension/*.sql)

PG_CPPFLAGS = -Isrc -I$(libpq_srcdir)
PG_CFLAGS = -fvisibility=hidden -Wno-declaration-after-statement
SHLIB_LINK_INTERNAL = $(libpq)

# The installcheck below gives each test file a database of its own.
NO_INSTALLCHECK = 1
EXTRA_CLEAN = results

PG_CONFIG ?= pg_config
PGXS := $(wildcard $(shell $(PG_CONFIG) --pgxs 2>/dev/null))
ifneq ($(PGXS),)
include $(PGXS)
else
all install installcheck:
	$(error $(PG_CONFIG) finds no PGXS: run test/deps, or set PG_CONFIG)
endif

$(OBJS): $(wildcard src/*.h src/*/*.h)

installcheck:
	PG_CONFIG='$(PG_CONFIG)' test/installcheck

# These install what they lack and work on a private copy of the tree and the server.
demo:
	@test/demo
test:
	@test/run
test-long:
	@test/run tap-long
test-neighbours:
	@JOBS=2 test/run neighbours
soak:
	@SOAK_FAULTS=$(or $(SOAK_FAULTS),200) TEST_TIMEOUT=0 VERBOSE=1 test/run tap $(wildcard test/t/*soak*.pl)
sanitize:
	@SANITIZE=1 test/run regress regress-sql isolation
bench:
	@test/bench/run $(if $(SCALE),--scale=$(SCALE)) $(CASES)

lint:
	@test/lint
format:
	@test/lint --format

DIST = $(EXTENSION)-$(EXTVERSION)
dist:
	git archive --prefix=$(DIST)/ --output=$(DIST).tar.gz HEAD
deb:
	@packaging/build-deb $(EXTVERSION)

.PHONY: installcheck demo test test-long test-neighbours soak sanitize bench lint format dist deb
