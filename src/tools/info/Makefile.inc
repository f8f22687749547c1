bin_PROGRAMS += plait_info
plait_info_SOURCES = \
	src/tools/info/check.c \
	src/tools/info/check.h \
	src/tools/info/json.h \
	src/tools/info/main.c \
	src/tools/info/plan.c \
	src/tools/info/report.c \
	src/tools/info/topo.c \
	src/tools/info/topo.h \
	src/tools/info/trial.c
plait_info_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS)
plait_info_LDADD = src/tools/libtools.la libplait.la $(JANSSON_LIBS)
