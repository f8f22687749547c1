/* What the two sides of a copy share.
 *
 * The sender's tagged messages are one START, any number of DATA and one END. The receiver answers
 * STORED once the file is in place. Either side may instead send FAILED at any time. */
#ifndef PLAIT_CP_COPY_H
#define PLAIT_CP_COPY_H

#include "../common/peer.h"

#include <xxhash.h>

#define COPY_GREETING "plait_cp 1"

enum {
    COPY_CHUNK = 512 << 10,
    COPY_CHUNKS = 16,   /* in flight, which bounds the memory of both sides */
    COPY_MAX_TEXT = 512 /* in a FAILED message */
};

typedef enum copy_tag {
    COPY_START = 1, /* copy_start_t */
    COPY_DATA,
    COPY_END, /* XXH128_canonical_t */
    COPY_STORED,
    COPY_FAILED /* the reason, as text */
} copy_tag_t;

typedef struct copy_start {
    uint64_t size; /* zero if unknown */
    uint64_t mode;
} copy_start_t;

typedef struct copy_chunk {
    plait_op_t op;
    _Alignas(64) char data[COPY_CHUNK];
} copy_chunk_t;

typedef struct copy {
    peer_t peer;
    const char *path;
    cli_text_t name; /* the path, fit to print */
    copy_start_t start;
    uint64_t bytes;
    XXH3_state_t *hash;
    bool bar;
    uint64_t drawn_ns;
    cli_exit_t result;
    copy_chunk_t chunks[COPY_CHUNKS];
} copy_t;

void copy_send(copy_t *copy, const plait_sockaddr_t *address);
void copy_receive(copy_t *copy, const plait_sockaddr_t *address);

/* Makes progress, or sleeps until there is some to make. Returns whether `fd`, which may be -1, can
 * be read. */
bool copy_step(copy_t *copy, int fd);

/* Adds data to the checksum and the progress bar. */
void copy_account(copy_t *copy, const char *data, size_t length);

XXH128_canonical_t copy_checksum(const copy_t *copy);

/* Sends this side's last message, and waits until the peer has it or is gone. For FAILED the wait
 * is short, as the peer will learn of the failure anyway. */
void copy_last_word(copy_t *copy, copy_tag_t tag, const char *text);

/* Sets the result, and gives the reason to the user and the peer. Returns false. */
CLI_PRINTF(3) bool copy_fail(copy_t *copy, cli_exit_t result, const char *format, ...);

/* Sets the result from a FAILED message, or a completed receive of something unexpected. */
bool copy_peer_failed(copy_t *copy, const char *who, const plait_op_t *op, const char *data);

/* Prints the counters and the outcome, and closes the connection. */
void copy_finish(copy_t *copy, const char *verb);

#endif
