/* What ucx_perftest leaves out, for whichever libucp.so.0 is loaded: the time to start and to
 * connect, and tagged messages that the sender writes anew and the receiver reads to the end.
 *
 * `ucp_pair CPU CPU [CASE:SIZE]...` prints "name value" lines: microseconds for `start` and
 * `connect`, and messages a second for the others. Sizes are multiples of 8. The cases are `lat`
 * and `bw`; `bw_allocated`, in memory that the library allocates; and `bw_unchanged`, which sends
 * one buffer untouched, as ucx_perftest does, but from ordinary memory. */
#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

enum {
    TAG = 1,
    MOST_SLOTS = 32,
    MOST_IN_FLIGHT = 4 << 20,
    LIMIT_S = 60
};

#define LEAST_SECONDS 0.04

typedef struct side {
    bool leads;
    int socket;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
    size_t size; /* of a message */
    size_t slots;
    uint64_t *buffers;
    ucp_mem_h region; /* if the library has allocated them */
    ucs_status_ptr_t requests[MOST_SLOTS];
} side_t;

typedef void (*batch_t)(side_t *side, uint64_t count);

static const ucp_request_param_t defaults;

static void require(bool succeeded, const char *what)
{
    if (!succeeded) {
        fprintf(stderr, "ucp_pair: %s failed\n", what);
        exit(1);
    }
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Polls, so that neither side has to be woken inside a measurement. */
static size_t swap_notes(const side_t *side, const void *ours, size_t length, void *theirs,
                         size_t room)
{
    ssize_t heard = -1;

    require(send(side->socket, ours, length, 0) > 0, "telling the other side");
    while (heard < 0) {
        heard = recv(side->socket, theirs, room, MSG_DONTWAIT);
    }
    require(heard > 0, "hearing the other side");
    return (size_t)heard;
}

/* Both sides get the leader's value. */
static uint64_t agree(const side_t *side, uint64_t value)
{
    uint64_t theirs = 0;

    swap_notes(side, &value, sizeof value, &theirs, sizeof theirs);
    return side->leads ? value : theirs;
}

static uint64_t *buffer_at(const side_t *side, size_t slot)
{
    return side->buffers + slot * side->size / sizeof(uint64_t);
}

static void finish(side_t *side, size_t slot)
{
    ucs_status_ptr_t request = side->requests[slot];
    ucs_status_t status = UCS_PTR_STATUS(request);

    if (UCS_PTR_IS_PTR(request)) {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
            ucp_worker_progress(side->worker);
        }
        ucp_request_free(request);
    }
    require(status == UCS_OK, "an operation");
    side->requests[slot] = NULL;
}

static void write_and_send(side_t *side, size_t slot, uint64_t number)
{
    uint64_t *words = buffer_at(side, slot);
    size_t count = side->size / sizeof *words;

    finish(side, slot);
    for (size_t i = 0; i < count; i++) {
        words[i] = number;
    }
    side->requests[slot] = ucp_tag_send_nbx(side->ep, words, side->size, TAG, &defaults);
}

static void expect(side_t *side, size_t slot)
{
    side->requests[slot] = ucp_tag_recv_nbx(side->worker, buffer_at(side, slot), side->size, TAG,
                                            ~(ucp_tag_t)0, &defaults);
}

static void receive_and_read(side_t *side, size_t slot, uint64_t number)
{
    const uint64_t *words = buffer_at(side, slot);
    size_t count = side->size / sizeof *words;
    uint64_t difference = 0;

    finish(side, slot);
    for (size_t i = 0; i < count; i++) {
        difference |= words[i] ^ number;
    }
    require(difference == 0, "the check of the data");
}

static void ping_pong(side_t *side, uint64_t count)
{
    for (uint64_t i = 0; i < count; i += 2) {
        if (side->leads) {
            write_and_send(side, 0, i);
        }
        expect(side, 1);
        receive_and_read(side, 1, i);
        if (!side->leads) {
            write_and_send(side, 0, i);
        }
    }
    finish(side, 0);
}

static void stream(side_t *side, uint64_t count)
{
    const size_t last = side->slots - 1;

    for (uint64_t i = 0; i < count + side->slots; i++) {
        if (side->leads) {
            i < count ? write_and_send(side, i & last, i) : finish(side, i & last);
            continue;
        }
        if (i > last) {
            receive_and_read(side, i & last, i - side->slots);
        }
        if (i < count) {
            expect(side, i & last);
        }
    }
    ping_pong(side, 2);
}

static void stream_unchanged(side_t *side, uint64_t count)
{
    for (uint64_t i = 0; i < count + MOST_SLOTS; i++) {
        ucs_status_ptr_t *request = &side->requests[i % MOST_SLOTS];

        finish(side, i % MOST_SLOTS);
        if (i < count) {
            *request = side->leads
                           ? ucp_tag_send_nbx(side->ep, side->buffers, side->size, TAG, &defaults)
                           : ucp_tag_recv_nbx(side->worker, side->buffers, side->size, TAG,
                                              ~(ucp_tag_t)0, &defaults);
        }
    }
    ping_pong(side, 2);
}

static void free_buffers(side_t *side)
{
    if (side->region != NULL) {
        ucp_mem_unmap(side->context, side->region);
    } else {
        free(side->buffers);
    }
    side->region = NULL;
}

static uint64_t *allocate(side_t *side, size_t length)
{
    const ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                       UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                         .length = length,
                                         .flags = UCP_MEM_MAP_ALLOCATE};
    ucp_mem_attr_t attributes = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};

    require(ucp_mem_map(side->context, &params, &side->region) == UCS_OK &&
                ucp_mem_query(side->region, &attributes) == UCS_OK,
            "ucp_mem_map");
    return attributes.address;
}

static void use_size(side_t *side, size_t size, bool allocated)
{
    require(size > 0 && size % sizeof(uint64_t) == 0, "reading a size");
    side->size = size;
    for (side->slots = MOST_SLOTS; side->slots > 2 && side->slots * size > MOST_IN_FLIGHT;) {
        side->slots /= 2;
    }
    free_buffers(side);
    side->buffers = allocated ? allocate(side, side->slots * size) : malloc(side->slots * size);
    require(side->buffers != NULL, "malloc");
    memset(side->buffers, 1, side->slots * size);
}

/* Doubles the batch until it is long enough. The shorter ones are the warm-up. */
static double measure_rate(side_t *side, batch_t batch)
{
    for (uint64_t count = 2 * side->slots;; count *= 2) {
        double start = now();

        batch(side, count);
        double seconds = now() - start;

        if (agree(side, seconds >= LEAST_SECONDS) != 0) {
            return (double)count / seconds;
        }
    }
}

static double measure_start(side_t *side)
{
    const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_TAG};
    const ucp_worker_params_t worker_params = {0};
    double start = now();

    require(ucp_init(&params, NULL, &side->context) == UCS_OK, "ucp_init");
    require(ucp_worker_create(side->context, &worker_params, &side->worker) == UCS_OK,
            "ucp_worker_create");
    return (now() - start) * 1e6;
}

/* From knowing the peer's address to the answer to a first message. */
static double measure_connect(side_t *side)
{
    static char theirs[1 << 16];
    const ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                    .address = (const ucp_address_t *)theirs};
    ucp_address_t *ours = NULL;
    size_t length = 0;

    require(ucp_worker_get_address(side->worker, &ours, &length) == UCS_OK, "getting the address");
    use_size(side, sizeof(uint64_t), false);
    swap_notes(side, ours, length, theirs, sizeof theirs);
    double start = now();

    require(ucp_ep_create(side->worker, &params, &side->ep) == UCS_OK, "ucp_ep_create");
    ping_pong(side, 2);
    return (now() - start) * 1e6;
}

static void split(side_t *side, char *const cpus[2])
{
    int sockets[2];
    cpu_set_t set;

    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0, "socketpair");
    pid_t child = fork();

    require(child >= 0, "fork");
    alarm(LIMIT_S); /* in both, as either would poll for ever without the other */
    side->leads = child != 0;
    side->socket = sockets[side->leads];
    close(sockets[!side->leads]);
    CPU_ZERO(&set);
    CPU_SET(strtoul(cpus[!side->leads], NULL, 10), &set);
    require(sched_setaffinity(0, sizeof set, &set) == 0, "sched_setaffinity");
}

static void report(const side_t *side, const char *name, double value)
{
    if (side->leads) {
        printf("%s %.3f\n", name, value);
    }
}

int main(int argc, char **argv)
{
    static side_t side;
    int status = 0;

    if (argc < 3) {
        fprintf(stderr, "usage: ucp_pair CPU CPU [CASE:SIZE]...\n");
        return 2;
    }
    split(&side, argv + 1);
    report(&side, "start", measure_start(&side));
    report(&side, "connect", measure_connect(&side));
    for (int i = 3; i < argc; i++) {
        const char *colon = strchr(argv[i], ':');
        batch_t batch = strstr(argv[i], "unchanged") != NULL ? stream_unchanged : stream;

        use_size(&side, colon != NULL ? strtoul(colon + 1, NULL, 10) : 0,
                 strstr(argv[i], "allocated") != NULL);
        report(&side, argv[i], measure_rate(&side, argv[i][0] == 'l' ? ping_pong : batch));
    }
    agree(&side, 0);
    ucp_worker_destroy(side.worker);
    free_buffers(&side);
    ucp_cleanup(side.context);
    return side.leads && (wait(&status) < 0 || status != 0);
}
