libplait_core_la_SOURCES += \
	src/core/mem/buffer.c \
	src/core/mem/buffer.h \
	src/core/mem/cache.c \
	src/core/mem/cache.h \
	src/core/mem/cold.c \
	src/core/mem/context.c \
	src/core/mem/context.h \
	src/core/mem/fabric.c \
	src/core/mem/gpu.c \
	src/core/mem/gpu.h \
	src/core/mem/ipc.c \
	src/core/mem/ipc.h \
	src/core/mem/machine.c \
	src/core/mem/presence.c \
	src/core/mem/presence.h \
	src/core/mem/region.c \
	src/core/mem/region.h \
	src/core/mem/registration.c \
	src/core/mem/registration.h \
	src/core/mem/rkey.c \
	src/core/mem/staging.c \
	src/core/mem/unmaps.c \
	src/core/mem/unmaps.h
