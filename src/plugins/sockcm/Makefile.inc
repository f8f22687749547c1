plugin_LTLIBRARIES += plait/plait_sockcm.la
plait_plait_sockcm_la_SOURCES = src/plugins/sockcm/sockcm.c
plait_plait_sockcm_la_LDFLAGS = $(MODULE_LDFLAGS)
plait_plait_sockcm_la_LIBADD = libplait_socket.la
