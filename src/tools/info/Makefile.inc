bin_PROGRAMS += plait_info
plait_info_SOURCES = src/tools/info/main.c
plait_info_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS)
plait_info_LDADD = src/tools/libtools.la libplait.la $(JANSSON_LIBS)
