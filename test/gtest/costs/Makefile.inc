GTESTS += test/gtest/costs_test
test_gtest_costs_test_SOURCES = test/gtest/costs/meter.h
nodist_test_gtest_costs_test_SOURCES = test/gtest/costs/all.cc
EXTRA_test_gtest_costs_test_SOURCES = test/gtest/costs/budgets.cc test/gtest/costs/meter.cc \
    test/gtest/costs/yields.cc test/gtest/ucp/fixture.cc
test_gtest_costs_test_CPPFLAGS = $(SUITE_FLAGS) -DLIBRARY_OPTIMISATION='"$(CFLAGS) $(LTO_CFLAGS)"'
test_gtest_costs_test_LDFLAGS = $(SUITE_LINK)
test_gtest_costs_test_LDADD = src/compat/libucp.la $(SUITE_LIBS)
