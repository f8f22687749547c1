# Builds the fuzzers in fuzz/ of a configured tree. It is read after that tree's Makefile, which has
# the lists of sources.
FUZZ_CC = clang
FUZZ_FLAGS = -std=c11 -O1 -g1 -fno-strict-aliasing -fno-omit-frame-pointer \
    -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all
FUZZ_DIVERTED = plait_loader_open getaddrinfo open

fuzz_library = $(filter-out src/base/platform.c,$(filter %.c, \
    $(libplait_la_SOURCES) $(libplait_core_la_SOURCES) $(plait_plait_shm_la_SOURCES)))
fuzz_support = $(patsubst $(srcdir)/%,%,$(wildcard $(srcdir)/test/fuzz/*.c))
fuzz_objects = $(patsubst %.c,fuzz/%.o,$(fuzz_library) $(fuzz_support))

fuzz/%.o: %.c $(srcdir)/test/fuzz/rules.mk
	@mkdir -p $(@D)
	$(FUZZ_CC) $(DEFS) $(AM_CPPFLAGS) -I$(srcdir)/test $(FUZZ_FLAGS) -MMD -MP -c -o $@ $<

fuzz/%.fuzzer: fuzz/test/fuzz/targets/%.o $(fuzz_objects)
	$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer $(FUZZ_DIVERTED:%=-Wl,--wrap=%) -o $@ $^ \
	    $(libplait_core_la_LIBADD)

fuzz/verbs_hello.fuzzer: fuzz/src/plugins/verbs/hello.o

.PRECIOUS: fuzz/%.o
-include $(fuzz_objects:.o=.d) $(wildcard fuzz/test/fuzz/targets/*.d fuzz/src/plugins/verbs/*.d)
