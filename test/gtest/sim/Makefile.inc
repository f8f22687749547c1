GTESTS += test/gtest/sim_test
test_gtest_sim_test_SOURCES = \
	test/gtest/sim/model.h \
	test/gtest/sim/network.h \
	test/gtest/sim/sim_test.cc \
	test/gtest/sim/world.h
nodist_test_gtest_sim_test_SOURCES = test/gtest/sim/all.cc
EXTRA_test_gtest_sim_test_SOURCES = \
	test/gtest/sim/cables.cc \
	test/gtest/sim/endpoints.cc \
	test/gtest/sim/hotplug.cc \
	test/gtest/sim/memory.cc \
	test/gtest/sim/messages.cc \
	test/gtest/sim/network.cc \
	test/gtest/sim/nodes.cc \
	test/gtest/sim/operations.cc \
	test/gtest/sim/rdma.cc \
	test/gtest/sim/ring.cc \
	test/gtest/sim/scenario.cc \
	test/gtest/sim/settle.cc \
	test/gtest/sim/stories.cc \
	test/gtest/sim/stream.cc \
	test/gtest/sim/streams.cc \
	test/gtest/sim/world.cc
test_gtest_sim_test_CPPFLAGS = $(SUITE_FLAGS)
test_gtest_sim_test_LDFLAGS = $(SUITE_LINK) \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup,--wrap=free \
	-Wl,--wrap=gethostname
test_gtest_sim_test_LDADD = libplait_core.la $(GTEST_LIBS) -lgtest_main

# Unlike the other suites, this one spends its time in its own code.
test/gtest/sim/test-all.$(OBJEXT): override CXXFLAGS += -O2

# For the script: the simulator with mutant.c, which the linker takes in place of its original.
EXTRA_DIST += test/gtest/sim/mutate
CLEANFILES += test/gtest/sim/mutant test/gtest/sim/mutant.c
test/gtest/sim/mutant: test/gtest/sim/mutant.c test/gtest/sim_test
	$(AM_V_CC)$(COMPILE) -c -o $@.o $@.c
	$(test_gtest_sim_test_LINK) $(test_gtest_sim_test_OBJECTS) $@.o $(test_gtest_sim_test_LDADD) $(LIBS)
