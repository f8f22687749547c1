# The socket lanes that are linked into both tcp and sockcm.
noinst_LTLIBRARIES += libplait_socket.la
libplait_socket_la_SOURCES = \
	src/plugins/socket/address.c \
	src/plugins/socket/connect.c \
	src/plugins/socket/errors.c \
	src/plugins/socket/health.c \
	src/plugins/socket/lane.c \
	src/plugins/socket/link.c \
	src/plugins/socket/socket.h
