libplait_core_la_SOURCES += \
	src/core/bulk/affinity.c \
	src/core/bulk/bulk.c \
	src/core/bulk/bulk.h \
	src/core/bulk/chunks.c \
	src/core/bulk/exchange.c \
	src/core/bulk/expose.c \
	src/core/bulk/loan.c \
	src/core/bulk/loan.h \
	src/core/bulk/rdma.c \
	src/core/bulk/rdma.h \
	src/core/bulk/reading.c \
	src/core/bulk/schedule.c \
	src/core/bulk/sink.c \
	src/core/bulk/source.c \
	src/core/bulk/speed.c \
	src/core/bulk/steer.c \
	src/core/bulk/transfer.c \
	src/core/bulk/transfer.h \
	src/core/bulk/view.c \
	src/core/bulk/work.c
