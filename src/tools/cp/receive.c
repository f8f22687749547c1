/* The receiving side of a copy: writes one chunk while the next ones arrive, and checks the whole
 * before it takes the place of anything. */
#include "copy.h"
#include "output.h"

#include <errno.h>
#include <string.h>

typedef struct receiver {
    copy_t *copy;
    output_t output;
    size_t chunks_taken;
} receiver_t;

static void post(const copy_t *copy, copy_chunk_t *chunk)
{
    (void)plait_tag_recv(copy->peer.worker, chunk->data, sizeof(chunk->data), 0, 0, NULL,
                         &chunk->op);
}

/* Messages match in the order sent, so the chunks fill in turn. */
static copy_chunk_t *take_chunk(receiver_t *receiver)
{
    copy_t *copy = receiver->copy;
    copy_chunk_t *chunk = &copy->chunks[receiver->chunks_taken++ % COPY_CHUNKS];

    (void)plait_worker_progress(copy->peer.worker);
    while (plait_op_status(&chunk->op) == PLAIT_PENDING && !copy->peer.gone) {
        (void)copy_step(copy, -1);
    }
    if (chunk->op.status != PLAIT_OK) {
        (void)copy_fail(copy, CLI_PEER, "lost the sender at %s, and '%s' %s: %s",
                        copy->peer.address, copy->name.text,
                        receiver->output.folder < 0 ? "is incomplete" : "was not written",
                        peer_reason(&copy->peer, chunk->op.status));
        return NULL;
    }
    return chunk;
}

static bool expect(copy_t *copy, const copy_chunk_t *chunk, copy_tag_t tag, size_t length)
{
    return chunk != NULL && ((chunk->op.tag == tag && chunk->op.length == length) ||
                             copy_peer_failed(copy, "sender", &chunk->op, chunk->data));
}

static bool written(copy_t *copy, bool succeeded)
{
    return succeeded ||
           copy_fail(copy, CLI_FAILED, "cannot write '%s': %s", copy->name.text, strerror(errno));
}

static bool receive_start(receiver_t *receiver)
{
    copy_t *copy = receiver->copy;
    copy_chunk_t *chunk = take_chunk(receiver);

    if (!expect(copy, chunk, COPY_START, sizeof(copy->start))) {
        return false;
    }
    memcpy(&copy->start, chunk->data, sizeof(copy->start));
    post(copy, chunk);
    return written(copy, output_reserve(&receiver->output, copy->start.size));
}

static bool receive_data(receiver_t *receiver)
{
    copy_t *copy = receiver->copy;
    copy_chunk_t *chunk = NULL;

    while ((chunk = take_chunk(receiver)) != NULL && chunk->op.tag == COPY_DATA) {
        copy_account(copy, chunk->data, chunk->op.length);
        if (!written(copy, output_write(&receiver->output, chunk->data, chunk->op.length))) {
            return false;
        }
        post(copy, chunk);
    }

    XXH128_canonical_t checksum = copy_checksum(copy);
    return expect(copy, chunk, COPY_END, sizeof(checksum)) &&
           (memcmp(chunk->data, &checksum, sizeof(checksum)) == 0 ||
            copy_fail(copy, CLI_CORRUPT, "the data for '%s' does not match the sender's checksum",
                      copy->name.text));
}

void copy_receive(copy_t *copy, const plait_sockaddr_t *address)
{
    receiver_t receiver = {.copy = copy};

    output_open(&receiver.output, copy->path);
    (void)peer_listen(&copy->peer, address);
    for (size_t i = 0; i < COPY_CHUNKS; i++) {
        post(copy, &copy->chunks[i]);
    }
    if (!copy->peer.quiet || address->v4.sin_port == 0) {
        peer_announce(&copy->peer);
    }
    peer_accept(&copy->peer);

    bool stored = receive_start(&receiver) && receive_data(&receiver) &&
                  written(copy, output_commit(&receiver.output, (mode_t)copy->start.mode));
    output_close(&receiver.output);
    if (stored) {
        copy_last_word(copy, COPY_STORED, "");
    }
    copy_finish(copy, "received");
}
