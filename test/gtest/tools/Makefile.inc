# plait_perf, plait_cp and the examples, run as their users run them.
GTESTS += test/gtest/tools_test
test_gtest_tools_test_SOURCES = test/gtest/tools/program.h
nodist_test_gtest_tools_test_SOURCES = test/gtest/tools/all.cc
EXTRA_test_gtest_tools_test_SOURCES = \
	test/gtest/tools/cp.cc test/gtest/tools/examples.cc test/gtest/tools/perf.cc \
	test/gtest/tools/program.cc
test_gtest_tools_test_CPPFLAGS = $(SUITE_FLAGS) $(JANSSON_CFLAGS)
test_gtest_tools_test_LDFLAGS = $(SUITE_LINK)
test_gtest_tools_test_LDADD = $(SUITE_LIBS) $(JANSSON_LIBS)
EXTRA_test_gtest_tools_test_DEPENDENCIES = \
	plait_cp plait_perf examples/client_server examples/hello examples/kv_cache
