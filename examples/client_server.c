/* A server that returns a stream in capitals, and its client. example.h makes the connection.
 *
 *     client_server --listen 127.0.0.1:7000
 *     client_server 127.0.0.1:7000 some words
 */
#include "example.h"

#include <ctype.h>
#include <string.h>

static void serve(const example_t *example)
{
    char text[256];
    plait_op_t op;

    for (;;) {
        plait_stream_recv(example->ep, text, sizeof(text), NULL, &op);
        if (plait_op_wait(example->worker, &op) == PLAIT_ERR_CLOSED) {
            return;
        }
        finish(example, &op);

        size_t length = op.length;
        for (size_t i = 0; i < length; i++) {
            text[i] = (char)toupper((unsigned char)text[i]);
        }
        plait_stream_send(example->ep, text, length, NULL, &op);
        finish(example, &op);
    }
}

/* The receive is posted before the send is awaited, so that a word of any length gets through. */
static void ask(const example_t *example, const char *word)
{
    plait_op_params_t whole = PLAIT_INIT(whole, .flags = PLAIT_OP_WAIT_ALL);
    plait_op_t sent, received;
    size_t length = strlen(word);
    char *answer = calloc(length + 1, 1);

    if (answer == NULL) {
        perror("calloc");
        exit(1);
    }
    plait_stream_send(example->ep, word, length, NULL, &sent);
    plait_stream_recv(example->ep, answer, length, &whole, &received);
    finish(example, &sent);
    finish(example, &received);
    puts(answer);
    free(answer);
}

int main(int argc, char **argv)
{
    example_t example = {0};

    if (argc < 3) {
        fprintf(stderr, "usage: client_server --listen HOST:PORT | HOST:PORT WORD...\n");
        return 2;
    }
    if (strcmp(argv[1], "--listen") == 0) {
        start_server(&example, argv[2]);
        serve(&example);
    } else {
        start_client(&example, argv[1]);
        for (int i = 2; i < argc; i++) {
            ask(&example, argv[i]);
        }
    }
    stop(&example);
    return 0;
}
