pkginclude_HEADERS += src/api/plait/uct_memory.h

libplait_core_la_SOURCES += \
	src/core/gpu/gpu.c \
	src/core/gpu/gpu.h \
	src/core/gpu/staging.c \
	src/core/lane/affinity.c \
	src/core/topo/topo.h
