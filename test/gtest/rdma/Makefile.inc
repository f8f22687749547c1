# rc_verbs and the core's use of RDMA, on the strict stand-in for libibverbs.
STRICT_SOURCES = \
	test/gtest/rdma/strict/cm.c \
	test/gtest/rdma/strict/devices.c \
	test/gtest/rdma/strict/events.c \
	test/gtest/rdma/strict/fabric.c \
	test/gtest/rdma/strict/model.h \
	test/gtest/rdma/strict/pairs.c \
	test/gtest/rdma/strict/queues.c \
	test/gtest/rdma/strict/receives.c \
	test/gtest/rdma/strict/regions.c \
	test/gtest/rdma/strict/strict.h \
	test/gtest/rdma/strict/windows.c \
	test/gtest/rdma/strict/wire.c
EXTRA_DIST += test/gtest/rdma/strict/.clang-format

# A program that links this must name it before anything that brings in libibverbs.
check_LTLIBRARIES += test/gtest/rdma/libstrict.la
test_gtest_rdma_libstrict_la_SOURCES = $(STRICT_SOURCES)
test_gtest_rdma_libstrict_la_CPPFLAGS = $(AM_CPPFLAGS) $(VERBS_CFLAGS)
test_gtest_rdma_libstrict_la_LDFLAGS = -avoid-version -shared -rpath /nonexistent
STRICT_LINK = -Wl,-rpath,'$$ORIGIN/rdma/.libs'

GTESTS += test/gtest/rdma_test
test_gtest_rdma_test_SOURCES = test/gtest/rdma/lab.h test/gtest/rdma/load.h test/gtest/rdma/probes.h \
	test/gtest/rdma/pages.h \
	src/plugins/verbs/depths.c src/plugins/verbs/gid.c src/plugins/verbs/hello.c
nodist_test_gtest_rdma_test_SOURCES = test/gtest/rdma/all.cc
EXTRA_test_gtest_rdma_test_SOURCES = \
	test/gtest/rdma/bringup.cc \
	test/gtest/rdma/cache.cc \
	test/gtest/rdma/counts.cc \
	test/gtest/rdma/failures.cc \
	test/gtest/rdma/iwarp.cc \
	test/gtest/rdma/late_ports.cc \
	test/gtest/rdma/lab.cc \
	test/gtest/rdma/load.cc \
	test/gtest/rdma/pages.cc \
	test/gtest/rdma/probes.cc \
	test/gtest/rdma/queues.cc \
	test/gtest/rdma/rendezvous.cc \
	test/gtest/rdma/rules.cc \
	test/gtest/rdma/sharing.cc \
	test/gtest/rdma/silence.cc \
	test/gtest/rdma/strictness.cc \
	test/gtest/rdma/transfers.cc
test_gtest_rdma_test_CPPFLAGS = $(SUITE_FLAGS) $(VERBS_CFLAGS)
test_gtest_rdma_test_LDFLAGS = $(SUITE_LINK) $(STRICT_LINK)
test_gtest_rdma_test_LDADD = test/gtest/rdma/libstrict.la $(SUITE_LIBS)
if HAVE_UCX
EXTRA_test_gtest_rdma_test_SOURCES += test/gtest/rdma/ucx_puts.cc test/gtest/ucp/fixture.cc
test_gtest_rdma_test_LDADD += src/compat/libucp.la
endif

# What needs real verbs. test/rdma/run builds and runs it.
EXTRA_PROGRAMS = test/gtest/verbs_test
CLEANFILES += test/gtest/verbs_test
nodist_test_gtest_verbs_test_SOURCES = test/gtest/verbs/all.cc
EXTRA_test_gtest_verbs_test_SOURCES = \
	test/gtest/rdma/load.cc \
	test/gtest/rdma/one_host.cc \
	test/gtest/rdma/pages.cc \
	test/gtest/rdma/probes.cc \
	test/gtest/rdma/two_guests.cc
test_gtest_verbs_test_CPPFLAGS = $(SUITE_FLAGS)
test_gtest_verbs_test_LDFLAGS = $(SUITE_LINK)
test_gtest_verbs_test_LDADD = $(SUITE_LIBS)
