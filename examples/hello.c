/* Hello, world: one worker sends a tagged message to another. They share a process here; between
 * two, carry the address over by any means, or use a listener as client_server.c does. */
#include <plait/plait.h>
#include <stdio.h>
#include <stdlib.h>

static void check(plait_status_t status)
{
    if (status < PLAIT_OK) {
        fprintf(stderr, "hello: %s: %s\n", plait_status_string(status), plait_last_error());
        exit(1);
    }
}

int main(void)
{
    plait_context_t *context;
    plait_worker_t *sender, *receiver;
    check(plait_context_create(NULL, &context));
    check(plait_worker_create(context, NULL, &sender));
    check(plait_worker_create(context, NULL, &receiver));

    plait_worker_info_t info = {.size = sizeof(info)};
    check(plait_worker_query(receiver, &info));
    plait_ep_params_t params =
        PLAIT_INIT(params, .address = info.address, .address_length = info.address_length);
    plait_ep_t *ep;
    check(plait_ep_create(sender, &params, &ep));

    char text[32];
    plait_op_t sent, received;
    check(plait_tag_recv(receiver, text, sizeof(text), 7, PLAIT_TAG_EXACT, NULL, &received));
    check(plait_tag_send(ep, "Hello, world", 12, 7, NULL, &sent));
    while (plait_op_status(&received) == PLAIT_PENDING) {
        plait_worker_progress(sender);
        plait_worker_progress(receiver);
        check(plait_op_status(&sent));
    }
    check(received.status);
    printf("%.*s\n", (int)received.length, text);

    plait_worker_destroy(receiver);
    plait_worker_destroy(sender);
    plait_context_destroy(context);
    return 0;
}
