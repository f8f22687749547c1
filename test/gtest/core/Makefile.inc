GTESTS += test/gtest/core_test
nodist_test_gtest_core_test_SOURCES = test/gtest/core/all.cc
EXTRA_test_gtest_core_test_SOURCES = \
    test/gtest/core/calendar.cc \
    test/gtest/core/containers.cc \
    test/gtest/core/contest.cc \
    test/gtest/core/copy.cc \
    test/gtest/core/frames.cc \
    test/gtest/core/handshake.cc \
    test/gtest/core/lock.cc \
    test/gtest/core/price.cc \
    test/gtest/core/random.cc \
    test/gtest/core/raw_peer.cc \
    test/gtest/core/referral.cc \
    test/gtest/core/schedules.cc
test_gtest_core_test_SOURCES = test/gtest/core/raw_peer.h \
    src/base/descriptors.c src/base/lock.c src/base/platform.c \
    src/base/multimap.c src/base/random.c src/base/ranges.c src/base/timer.c
test_gtest_core_test_CPPFLAGS = $(SUITE_FLAGS)
test_gtest_core_test_LDFLAGS = $(SUITE_LINK) -Wl,--wrap=syscall
test_gtest_core_test_LDADD = $(SUITE_LIBS) $(OPENSSL_LIBS)
