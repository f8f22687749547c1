/* What the examples with a client and a server share: starting, meeting and stopping. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <plait/plait.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct example {
    plait_context_t *context;
    plait_worker_t *worker;
    plait_ep_t *ep;
} example_t;

static inline void check(plait_status_t status)
{
    if (status < PLAIT_OK) {
        fprintf(stderr, "%s\n", plait_last_error());
        exit(1);
    }
}

/* Waits for an operation, whether its post finished it, failed or left it pending. */
static inline void finish(const example_t *example, plait_op_t *op)
{
    if (plait_op_wait(example->worker, op) != PLAIT_OK) {
        plait_ep_info_t info = {.size = sizeof(info)};

        check(plait_ep_query(example->ep, &info));
        fprintf(stderr, "%s\n", *info.reason ? info.reason : plait_status_string(op->status));
        exit(1);
    }
}

/* Runs callbacks, or sleeps until there may be some to run. */
static inline void progress(const example_t *example)
{
    if (plait_worker_progress(example->worker) == 0) {
        plait_worker_wait(example->worker, -1);
    }
}

static inline plait_sockaddr_t start(example_t *example, const char *host_port)
{
    plait_sockaddr_t sockaddr;

    check(plait_sockaddr_parse(host_port, &sockaddr));
    check(plait_context_create(NULL, &example->context));
    check(plait_worker_create(example->context, NULL, &example->worker));
    return sockaddr;
}

static inline void on_request(plait_request_t *request, void *user)
{
    example_t *example = user;
    plait_ep_params_t params = PLAIT_INIT(params, .request = request);

    if (example->ep == NULL) {
        check(plait_ep_create(example->worker, &params, &example->ep));
    } else {
        plait_request_reject(request);
    }
}

/* Listens, and returns once one client has come. */
static inline void start_server(example_t *example, const char *host_port)
{
    plait_listener_params_t params = PLAIT_INIT(params, .sockaddr = start(example, host_port),
                                                .on_request = on_request, .user = example);
    plait_listener_t *listener;
    char text[PLAIT_SOCKADDR_TEXT];

    check(plait_listener_create(example->worker, &params, &listener));
    fprintf(stderr, "listening on %s\n",
            plait_sockaddr_format(plait_listener_sockaddr(listener), text));
    while (example->ep == NULL) {
        progress(example);
    }
}

/* Does not wait: operations can be posted before the connection is made. */
static inline void start_client(example_t *example, const char *host_port)
{
    plait_sockaddr_t sockaddr = start(example, host_port);
    plait_ep_params_t params = PLAIT_INIT(params, .sockaddr = &sockaddr);

    check(plait_ep_create(example->worker, &params, &example->ep));
}

static inline void stop(const example_t *example)
{
    plait_op_t op;

    plait_ep_close(example->ep, NULL, &op);
    plait_op_wait(example->worker, &op);
    plait_worker_destroy(example->worker);
    plait_context_destroy(example->context);
}

#endif
