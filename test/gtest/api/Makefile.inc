# What plait.h promises about operations.
GTESTS += test/gtest/api_test
test_gtest_api_test_SOURCES = test/gtest/api/shapes.h
nodist_test_gtest_api_test_SOURCES = test/gtest/api/all.cc
EXTRA_test_gtest_api_test_SOURCES = \
	test/gtest/api/access.cc \
	test/gtest/api/active.cc \
	test/gtest/api/budget.cc \
	test/gtest/api/bursts.cc \
	test/gtest/api/cancel.cc \
	test/gtest/api/cold.cc \
	test/gtest/api/conventions.cc \
	test/gtest/api/costs.cc \
	test/gtest/api/eagerness.cc \
	test/gtest/api/flow.cc \
	test/gtest/api/flush.cc \
	test/gtest/api/huge.cc \
	test/gtest/api/layouts.cc \
	test/gtest/api/logging.cc \
	test/gtest/api/mapped.cc \
	test/gtest/api/matching.cc \
	test/gtest/api/misuse.cc \
	test/gtest/api/model.cc \
	test/gtest/api/outcomes.cc \
	test/gtest/api/regions.cc \
	test/gtest/api/senders.cc \
	test/gtest/api/shapes.cc \
	test/gtest/api/sleep.cc \
	test/gtest/api/standby.cc \
	test/gtest/api/steady.cc \
	test/gtest/api/streams.cc \
	test/gtest/api/tags.cc \
	test/gtest/api/threads.cc \
	test/gtest/api/unreported.cc \
	test/gtest/api/views.cc
test_gtest_api_test_CPPFLAGS = $(SUITE_FLAGS)
test_gtest_api_test_LDFLAGS = $(SUITE_LINK)
test_gtest_api_test_LDADD = $(SUITE_LIBS)

check_PROGRAMS += test/gtest/api/leaver
test_gtest_api_leaver_SOURCES = test/gtest/api/leaver.c
