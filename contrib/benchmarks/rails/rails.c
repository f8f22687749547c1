/* The traffic of contrib/bench rails: a stream of operations, with its rate, pauses and events. */
#include <plait/plait.h>

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MAX_WINDOW 256
#define WARM_UP_MS 500.0

#define BUSY_MS 30
#define TAG_HEADER 24 /* on the wire, of a short message */
#define KEY_TAG 1

/* The receiver counts the first three, and the sender the rest. */
typedef enum kind {
    TAG,
    AM,
    STREAM,
    PUT,
    GET,
    ATOMIC,
    FLUSH,
    KINDS
} kind_t;

static const char *const kind_names[KINDS] = {"tag", "am",     "stream", "put",
                                              "get", "atomic", "flush"};

typedef struct stream {
    plait_worker_t *worker;
    plait_ep_t *ep;
    kind_t kind;
    size_t size;
    size_t window;
    char *buffers;
    plait_rkey_t *rkey;
    uint64_t remote;
    uint64_t posted;
    uint64_t handled; /* active messages that nothing has counted yet */
    plait_op_t ops[MAX_WINDOW];
} stream_t;

static volatile sig_atomic_t stopping;
static volatile sig_atomic_t busy;

/* The clock of `date`, so that the script can compare times. */
static double now_ms(void)
{
    struct timespec time;

    clock_gettime(CLOCK_REALTIME, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static void must(plait_status_t status)
{
    if (status < 0) {
        fprintf(stderr, "rails: %s: %s\n", plait_status_string(status), plait_last_error());
        exit(1);
    }
}

static void on_signal(int number)
{
    *(number == SIGUSR1 ? &busy : &stopping) = 1;
}

static void on_event(plait_ep_t *ep, const plait_event_t *event, void *user)
{
    plait_ep_info_t info = PLAIT_INIT(info);

    (void)user;
    must(plait_ep_query(ep, &info));
    if (event->kind != PLAIT_EVENT_PEER_CLOSED && event->lane < info.config->lane_count) {
        printf("%s-%s %.1f\n", event->kind == PLAIT_EVENT_LANE_UP ? "up" : "down",
               info.config->lanes[event->lane].local_device, now_ms());
    }
}

static void on_error(plait_ep_t *ep, plait_status_t status, const char *reason, void *user)
{
    (void)ep;
    (void)user;
    printf("failed %.1f %s: %s\n", now_ms(), plait_status_string(status), reason);
    exit(0);
}

static void connect_to(stream_t *stream, const plait_sockaddr_t *server, plait_request_t *request)
{
    plait_ep_params_t params = PLAIT_INIT(params, .sockaddr = server, .request = request,
                                          .on_error = on_error, .on_event = on_event);

    must(plait_ep_create(stream->worker, &params, &stream->ep));
}

static void on_request(plait_request_t *request, void *user)
{
    connect_to(user, NULL, request);
}

static void on_message(plait_message_t *message, void *user)
{
    (void)message;
    ((stream_t *)user)->handled++;
}

static plait_status_t initiate(const stream_t *stream, char *buffer, uint64_t remote,
                               plait_op_t *op)
{
    const plait_atomic_t add = {PLAIT_ATOMIC_ADD, sizeof(uint64_t), 1, 0, buffer};

    switch (stream->kind) {
    case TAG:
        return plait_tag_send(stream->ep, buffer, stream->size, 0, NULL, op);
    case AM:
        return plait_am_send(stream->ep, 0, NULL, 0, buffer, stream->size, NULL, op);
    case STREAM:
        return plait_stream_send(stream->ep, buffer, stream->size, NULL, op);
    case PUT:
        return plait_put(stream->ep, buffer, stream->size, remote, stream->rkey, NULL, op);
    case GET:
        return plait_get(stream->ep, buffer, stream->size, remote, stream->rkey, NULL, op);
    case ATOMIC:
        return plait_atomic(stream->ep, &add, remote, stream->rkey, NULL, op);
    default:
        must(plait_put(stream->ep, buffer, stream->size, remote, stream->rkey, NULL, NULL));
        return plait_ep_flush(stream->ep, NULL, op);
    }
}

static void post(stream_t *stream, size_t slot, bool sending)
{
    char *buffer = stream->buffers + slot * stream->size;
    plait_op_t *op = &stream->ops[slot];

    stream->posted++;
    if (sending) {
        must(initiate(stream, buffer, stream->remote + slot * stream->size, op));
    } else if (stream->kind == TAG) {
        must(plait_tag_recv(stream->worker, buffer, stream->size, 0, UINT64_MAX, NULL, op));
    } else if (stream->kind == STREAM) {
        must(plait_stream_recv(stream->ep, buffer, stream->size, NULL, op));
    }
}

/* Sleeps when idle: the kernel needs the cores to move the packets. */
static void progress(const stream_t *stream)
{
    if (busy) {
        nanosleep(&(struct timespec){.tv_nsec = BUSY_MS * 1000000L}, NULL);
    }
    if (plait_worker_progress(stream->worker) == 0) {
        plait_worker_wait(stream->worker, 100);
    }
}

static bool await(stream_t *stream, size_t slot, bool sending)
{
    bool posts = sending || stream->kind == TAG || stream->kind == STREAM;

    while ((posts ? plait_op_status(&stream->ops[slot]) != PLAIT_OK : stream->handled == 0) &&
           !stopping) {
        progress(stream);
    }
    stream->handled -= !posts;
    return !stopping;
}

static void lend_buffers(stream_t *stream, plait_context_t *context)
{
    plait_region_params_t params =
        PLAIT_INIT(params, .address = stream->buffers, .length = stream->window * stream->size);
    plait_region_info_t info = PLAIT_INIT(info);
    plait_region_t *region;

    must(plait_region_map(context, &params, &region));
    must(plait_region_query(region, &info));
    while (stream->ep == NULL && !stopping) {
        progress(stream);
    }
    if (stopping) {
        exit(0);
    }
    plait_tag_send(stream->ep, info.key, info.key_length, KEY_TAG, NULL, stream->ops);
    must(plait_op_wait(stream->worker, stream->ops));
}

static void borrow_buffers(stream_t *stream)
{
    static char key[4096];
    plait_rkey_info_t info = PLAIT_INIT(info);

    plait_tag_recv(stream->worker, key, sizeof key, KEY_TAG, UINT64_MAX, NULL, stream->ops);
    must(plait_op_wait(stream->worker, stream->ops));
    must(plait_rkey_unpack(stream->ep, key, stream->ops->length, &stream->rkey));
    must(plait_rkey_query(stream->rkey, &info));
    stream->remote = info.address;
}

/* Counts all that is not a tagged message as repeated, even the frames that ask and acknowledge. */
static void report_waste(stream_t *stream)
{
    plait_ep_info_t info = PLAIT_INIT(info);
    double needed = (double)(stream->posted * (stream->size + TAG_HEADER));
    double sent = 0;
    uint64_t failovers = 0;

    for (size_t slot = 0; slot < stream->window; slot++) {
        must(plait_op_wait(stream->worker, &stream->ops[slot]));
    }
    must(plait_ep_query(stream->ep, &info));
    for (unsigned lane = 0; lane < info.config->lane_count; lane++) {
        plait_counters_t counters;

        must(plait_ep_counters(stream->ep, lane, &counters));
        sent += (double)counters.bytes_sent;
        failovers += counters.failovers;
    }
    printf("closed %" PRIu64 "\nrepeated %.3f\n", failovers, 100 * (sent - needed) / needed);
}

static void run(stream_t *stream, bool sending)
{
    double first = 0;
    double start = 0;
    double last = 0;
    double pause = 0;
    double bytes = 0;

    for (size_t slot = 0; slot < stream->window; slot++) {
        post(stream, slot, sending);
    }
    for (size_t slot = 0; await(stream, slot, sending);
         slot = slot + 1 < stream->window ? slot + 1 : 0) {
        double time = now_ms();

        if (start > 0) {
            pause = time - last > pause ? time - last : pause;
            bytes += (double)stream->size;
        } else if (first == 0) {
            first = time;
        } else if (time - first > WARM_UP_MS) {
            start = time;
            printf("warm %.1f\n", time);
        }
        last = time;
        post(stream, slot, sending);
        if (sending && slot == 0) {
            plait_worker_progress(stream->worker); /* small sends may never have to wait */
        }
    }

    pause = now_ms() - last > pause ? now_ms() - last : pause;
    printf("mbit %.0f\npause %.1f\n", bytes * 8 / 1e3 / (last - start), pause);
}

int main(int argc, char **argv)
{
    static stream_t stream;
    plait_listener_params_t params = PLAIT_INIT(params, .on_request = on_request, .user = &stream);
    plait_listener_t *listener;
    plait_context_t *context;

    if (argc == 6) {
        while (stream.kind < KINDS && strcmp(argv[3], kind_names[stream.kind]) != 0) {
            stream.kind++;
        }
        stream.size = strtoul(argv[4], NULL, 10);
        stream.window = strtoul(argv[5], NULL, 10);
    }
    if (stream.kind == KINDS || stream.size == 0 || stream.window == 0 ||
        stream.window > MAX_WINDOW) {
        fprintf(stderr,
                "usage: rails send|receive HOST:PORT tag|am|stream|put|get|atomic|flush BYTES "
                "WINDOW\nSIGUSR1 makes it busy between progress calls, and SIGTERM ends it.\n");
        return 2;
    }

    bool sending = strcmp(argv[1], "send") == 0;

    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGTERM, on_signal);
    signal(SIGUSR1, on_signal);
    stream.buffers = calloc(stream.window, stream.size);
    must(stream.buffers != NULL ? PLAIT_OK : PLAIT_ERR_NO_MEMORY);
    must(plait_sockaddr_parse(argv[2], &params.sockaddr));
    must(plait_context_create(NULL, &context));
    must(plait_worker_create(context, NULL, &stream.worker));
    if (sending) {
        connect_to(&stream, &params.sockaddr, NULL);
        borrow_buffers(&stream);
    } else {
        must(plait_am_set_handler(stream.worker, 0, on_message, &stream));
        must(plait_listener_create(stream.worker, &params, &listener));
        printf("listening %.1f\n", now_ms());
        lend_buffers(&stream, context);
    }
    run(&stream, sending);
    if (sending && stream.kind == TAG) {
        report_waste(&stream);
    }
    return 0;
}
