# Real networks and their faults, between network namespaces.
GTESTS += test/gtest/net_test
test_gtest_net_test_SOURCES = test/gtest/net/hosts.h test/gtest/net/traffic.h
nodist_test_gtest_net_test_SOURCES = test/gtest/net/all.cc
EXTRA_test_gtest_net_test_SOURCES = \
	test/gtest/net/black_holes.cc \
	test/gtest/net/devices.cc \
	test/gtest/net/faults.cc \
	test/gtest/net/hosts.cc \
	test/gtest/net/late_rails.cc \
	test/gtest/net/layouts.cc \
	test/gtest/net/outages.cc \
	test/gtest/net/peers.cc \
	test/gtest/net/privacy.cc \
	test/gtest/net/silence.cc \
	test/gtest/net/tampering.cc \
	test/gtest/net/traffic.cc
test_gtest_net_test_CPPFLAGS = $(SUITE_FLAGS)
test_gtest_net_test_LDFLAGS = $(SUITE_LINK)
test_gtest_net_test_LDADD = $(SUITE_LIBS)
