GTESTS += test/gtest/ft_test
test_gtest_ft_test_SOURCES = \
	test/gtest/ft/exchanges.h \
	test/gtest/ft/faults.h \
	test/gtest/ft/scene.h \
	test/gtest/ft/site.h \
	test/gtest/ft/wrapper.h
nodist_test_gtest_ft_test_SOURCES = test/gtest/ft/all.cc
EXTRA_test_gtest_ft_test_SOURCES = \
	test/gtest/ft/exchanges.cc \
	test/gtest/ft/faults.cc \
	test/gtest/ft/flush.cc \
	test/gtest/ft/lanes.cc \
	test/gtest/ft/scene.cc \
	test/gtest/ft/site.cc \
	test/gtest/ft/sweeps.cc \
	test/gtest/ft/traps.cc \
	test/gtest/ft/wrapped_iface.cc \
	test/gtest/ft/wrapped_lane.cc \
	test/gtest/ft/wrapped_work.cc
test_gtest_ft_test_CPPFLAGS = $(SUITE_FLAGS)
test_gtest_ft_test_LDFLAGS = $(SUITE_LINK)
test_gtest_ft_test_LDADD = $(SUITE_LIBS)
EXTRA_test_gtest_ft_test_DEPENDENCIES = test/gtest/ft/modules/stamp

check_LTLIBRARIES += test/gtest/ft/fault.la
test_gtest_ft_fault_la_SOURCES = test/gtest/ft/module.c
test_gtest_ft_fault_la_LDFLAGS = $(SUITE_MODULE_LINK)

# Copies, since links to one file would be loaded as one module.
test/gtest/ft/modules/stamp: test/gtest/ft/fault.la $(plugin_LTLIBRARIES)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && \
	for name in $(notdir $(plugin_LTLIBRARIES:.la=)) plait_sparecm; do \
	    cp --remove-destination test/gtest/ft/.libs/fault.so $(@D)/$$name.so || exit; \
	done && touch $@
CLEANFILES += test/gtest/ft/modules/*
