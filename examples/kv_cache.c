/* Moves one request's paged KV cache from a prefill server to a decode server.
 *
 *     kv_cache --listen 127.0.0.1:7000     decodes
 *     kv_cache 127.0.0.1:7000              prefills
 *
 * The decoder grants free pages of its pool. The prefiller writes every layer of every page with
 * one list put, whose notice tells the decoder that the last byte has landed. */
#include "example.h"

#include <inttypes.h>
#include <string.h>

enum {
    LAYERS = 8,
    POOL_PAGES = 64,
    PAGE_BYTES = 16384,
    REQUEST_PAGES = 24,
    CACHE_READY = 1
};

typedef struct pool {
    unsigned char pages[LAYERS][POOL_PAGES][PAGE_BYTES];
} pool_t;

typedef struct grant {
    uint64_t request;
    uint64_t pool; /* the decoder's address of it */
    uint32_t pages[REQUEST_PAGES];
    uint64_t key_length;
    unsigned char key[PLAIT_MAX_KEY];
} grant_t;

/* Stands in for what the model computes. */
static unsigned char cache_byte(unsigned layer, unsigned page, unsigned offset)
{
    return (unsigned char)(layer * 31 + page * 7 + offset % 251);
}

static void on_cache_ready(plait_message_t *message, void *user)
{
    uint64_t *ready = user;

    if (message->header_length == sizeof(*ready)) {
        memcpy(ready, message->header, sizeof(*ready));
    }
}

static size_t count_wrong(const pool_t *pool, const grant_t *grant)
{
    size_t wrong = 0;

    for (unsigned layer = 0; layer < LAYERS; layer++) {
        for (unsigned page = 0; page < REQUEST_PAGES; page++) {
            for (unsigned i = 0; i < PAGE_BYTES; i++) {
                wrong += pool->pages[layer][grant->pages[page]][i] != cache_byte(layer, page, i);
            }
        }
    }
    return wrong;
}

static int decode(const example_t *example)
{
    /* A prefiller on this host writes straight into memory that Plait allocates. */
    plait_region_params_t params = PLAIT_INIT(params, .length = sizeof(pool_t), .allocate = true,
                                              .access = PLAIT_ACCESS_WRITE);
    plait_region_info_t info = {.size = sizeof(info)};
    plait_region_t *region;
    check(plait_region_map(example->context, &params, &region));
    check(plait_region_query(region, &info));

    grant_t grant = {.request = 42, .pool = (uintptr_t)info.address, .key_length = info.key_length};
    memcpy(grant.key, info.key, info.key_length);
    for (unsigned page = 0; page < REQUEST_PAGES; page++) {
        grant.pages[page] = page * 37 % POOL_PAGES; /* free pages lie anywhere */
    }

    uint64_t ready = 0;
    plait_op_t op;
    check(plait_am_set_handler(example->worker, CACHE_READY, on_cache_ready, &ready));
    plait_stream_send(example->ep, &grant, sizeof(grant), NULL, &op);
    finish(example, &op);

    /* The prefiller sends nothing on the stream, so this ends only if it closes or dies. */
    char unused;
    plait_stream_recv(example->ep, &unused, 1, NULL, &op);
    while (ready != grant.request && plait_op_status(&op) == PLAIT_PENDING) {
        progress(example);
    }
    if (ready != grant.request) {
        finish(example, &op);
    }

    size_t wrong = count_wrong(info.address, &grant);
    printf("request %" PRIu64 ": %d pages of %d layers arrived, %zu bytes wrong\n", ready,
           REQUEST_PAGES, LAYERS, wrong);
    plait_op_wait(example->worker, &op);
    plait_region_unmap(region); /* from here on, no late write can reach the pages */
    return wrong != 0;
}

static int prefill(const example_t *example)
{
    static pool_t pool;
    plait_op_params_t whole = PLAIT_INIT(whole, .flags = PLAIT_OP_WAIT_ALL);
    plait_op_t op;
    grant_t grant;
    plait_stream_recv(example->ep, &grant, sizeof(grant), &whole, &op);
    finish(example, &op);

    plait_block_t blocks[LAYERS * REQUEST_PAGES];
    size_t count = 0;
    for (unsigned layer = 0; layer < LAYERS; layer++) {
        for (unsigned page = 0; page < REQUEST_PAGES; page++) {
            unsigned char *ours = pool.pages[layer][page * 11 % POOL_PAGES];
            uint64_t theirs = (uint64_t)layer * POOL_PAGES + grant.pages[page];

            for (unsigned i = 0; i < PAGE_BYTES; i++) {
                ours[i] = cache_byte(layer, page, i);
            }
            blocks[count++] = (plait_block_t){ours, grant.pool + theirs * PAGE_BYTES, PAGE_BYTES};
        }
    }

    plait_rkey_t *rkey;
    plait_op_params_t notify =
        PLAIT_INIT(notify, .flags = PLAIT_OP_NOTIFY, .notice_id = CACHE_READY,
                   .notice = &grant.request, .notice_length = sizeof(grant.request));
    size_t key_length = grant.key_length <= sizeof(grant.key) ? grant.key_length : 0;
    check(plait_rkey_unpack(example->ep, grant.key, key_length, &rkey));
    plait_put_list(example->ep, blocks, count, rkey, &notify, &op);
    finish(example, &op);
    plait_rkey_destroy(rkey);
    printf("request %" PRIu64 ": %zu blocks written\n", grant.request, count);
    return 0;
}

int main(int argc, char **argv)
{
    example_t example = {0};
    bool decoder = argc == 3 && strcmp(argv[1], "--listen") == 0;

    if (!decoder && (argc != 2 || argv[1][0] == '-')) {
        fprintf(stderr, "usage: kv_cache [--listen] HOST:PORT\n");
        return 2;
    }
    (decoder ? start_server : start_client)(&example, argv[argc - 1]);

    int result = decoder ? decode(&example) : prefill(&example);
    stop(&example);
    return result;
}
