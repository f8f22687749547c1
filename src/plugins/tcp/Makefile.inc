include src/plugins/socket/Makefile.inc

plugin_LTLIBRARIES += plait/plait_tcp.la
plait_plait_tcp_la_SOURCES = \
	src/plugins/tcp/devices.c \
	src/plugins/tcp/devices.h \
	src/plugins/tcp/tcp.c
plait_plait_tcp_la_LDFLAGS = $(MODULE_LDFLAGS)
plait_plait_tcp_la_LIBADD = libplait_socket.la
