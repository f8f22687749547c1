libplait_core_la_CFLAGS += $(HWLOC_CFLAGS)
libplait_core_la_LIBADD += $(HWLOC_LIBS)
libplait_core_la_SOURCES += \
	src/core/topo/draw.c \
	src/core/topo/inventory.c \
	src/core/topo/rank.c \
	src/core/topo/topo.c \
	src/core/topo/topo.h
