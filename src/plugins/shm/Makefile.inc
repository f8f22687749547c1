plugin_LTLIBRARIES += plait/plait_shm.la
plait_plait_shm_la_LDFLAGS = $(MODULE_LDFLAGS)
plait_plait_shm_la_SOURCES = \
	src/plugins/shm/budget.c \
	src/plugins/shm/cross.c \
	src/plugins/shm/fill.c \
	src/plugins/shm/lane.c \
	src/plugins/shm/layout.h \
	src/plugins/shm/poll.c \
	src/plugins/shm/reader.c \
	src/plugins/shm/region.c \
	src/plugins/shm/ring.c \
	src/plugins/shm/ring.h \
	src/plugins/shm/shm.c \
	src/plugins/shm/shm.h \
	src/plugins/shm/system.c \
	src/plugins/shm/writer.c
