# Builds libmodel.a, libmodel.so and run, with GNU make and gcc or clang. These may be set:
#   THREADS  how many threads the work is cut up for; by default, this machine's cores
#   ARCH     the target CPU, such as -march=x86-64-v3; by default this one, or a cross compiler's own
#   CC, AR, CFLAGS, LDFLAGS
include src/sources.mk

ifndef THREADS
THREADS := $(or $(DY2ST_NUM_THREADS),$(shell OMP_NUM_THREADS= nproc 2>/dev/null || getconf _NPROCESSORS_ONLN))
endif
ifneq ($(shell test '$(THREADS)' -ge 1 2>/dev/null && echo yes),yes)
$(error THREADS is '$(THREADS)', but must be a whole number from 1 up)
endif

ACCEPTED = $(shell $(CC) -Werror $(1) -fsyntax-only -x c /dev/null 2>/dev/null && echo $(1))
IS_X86 := $(filter x86_64%,$(shell $(CC) $(CFLAGS) -dumpmachine))
# Some shells export an ARCH of their own, such as x86_64.
ifeq ($(origin ARCH),environment)
ARCH := $(filter -%,$(ARCH))
endif
ifeq ($(filter command,$(origin ARCH))$(ARCH)$(filter -march=% -mcpu=%,$(CC) $(CFLAGS)),)
ARCH := $(call ACCEPTED,$(if $(IS_X86),-march=native,-mcpu=native))
endif
ifeq ($(origin AR),default)
AR := $(shell $(CC) -print-prog-name=ar)
endif
IS_GCC := $(findstring Free Software Foundation,$(shell $(CC) --version))
# The pool's threads outlive a dlclose, so the library must too.
STAYS_LOADED := $(if $(filter Darwin,$(shell uname)),,-Wl,-z,nodelete)

# The results depend on NEEDED_FLAGS, so CFLAGS adds to them.
FLAGS := $(NEEDED_FLAGS) $(if $(IS_GCC),$(GCC_FLAGS)) $(if $(IS_X86),-mprefer-vector-width=512) $(ARCH) \
	-Wall -Wextra -fvisibility=hidden -pthread -DDY_THREADS=$(THREADS)
OBJECTS := $(patsubst %.c,build/%.o,$(SOURCES))

.PHONY: all clean always
.DELETE_ON_ERROR:
all: libmodel.a libmodel.so run

libmodel.a: $(OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

libmodel.so: $(OBJECTS)
	$(CC) $(CFLAGS) -shared $^ -o $@ $(filter-out -static,$(LDFLAGS)) $(STAYS_LOADED) -lm -pthread

run: build/src/run.o libmodel.a
	$(CC) $(CFLAGS) $^ -o $@ $(LDFLAGS) -lm -pthread

build/%.o: %.c $(wildcard src/*.h) model.h build/settings
	$(CC) $(FLAGS) $(if $(filter $<,$(CONTRACTED)),-ffp-contract=fast) $(CFLAGS) -c $< -o $@

# Other settings build all again.
build/settings: export SETTINGS := $(CC) $(FLAGS) $(CFLAGS) $(LDFLAGS)
build/settings: always
	@mkdir -p build/src
	@printf '%s\n' "$$SETTINGS" | cmp -s - $@ || printf '%s\n' "$$SETTINGS" > $@

clean:
	rm -f $(OBJECTS) build/src/run.o build/settings libmodel.a libmodel.so run
