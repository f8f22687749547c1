/* What the tools share at the command line: messages, exit codes, numbers and the clock. */
#ifndef PLAIT_TOOLS_CLI_H
#define PLAIT_TOOLS_CLI_H

#include <getopt.h>
#include <plait/plait.h>

/* The tools send each other structures of 64-bit words as they lie in memory. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the tools' protocols are little-endian");

#define CLI_PRINTF(first) __attribute__((format(printf, first, (first) + 1)))
#define CLI_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CLI_MIB (1024.0 * 1024.0)

typedef enum cli_exit {
    CLI_OK = 0,
    CLI_FAILED = 1, /* here: a file, a setting or the system */
    CLI_USAGE = 2,
    CLI_PEER = 3, /* the peer could not be reached, gave up or died */
    CLI_CORRUPT = 4
} cli_exit_t;

/* Returned by value, so that several can be arguments of one call. */
typedef struct cli_text {
    char text[1024];
} cli_text_t;

/* Call first. Errors in writing become return values instead of signals. */
void cli_start(const char *program);

/* Writes one line to standard error, over the status line if there is one. */
CLI_PRINTF(1) void cli_say(const char *format, ...);

/* Says why and exits. CLI_USAGE also points to --help. */
CLI_PRINTF(2) _Noreturn void cli_die(cli_exit_t code, const char *format, ...);

/* Exits with Plait's own explanation if `status` is an error. */
void cli_check(plait_status_t status);

/* Exits if any of standard output could not be written. */
void cli_flush(void);

/* The answers to --help and --version. */
_Noreturn void cli_show_help(const char *usage);
_Noreturn void cli_show_version(void);

/* Exits after getopt_long(), given options that start with ':', has returned '?' or ':'. */
_Noreturn void cli_bad_option(int result, char *const *argv, const struct option *options);

/* Draws a line on the terminal that the next one, or the next message, replaces. */
void cli_status(const char *line);

/* Zeroed memory for `count` items, or an exit. */
void *cli_alloc(size_t count, size_t size);

/* `text` with all that is not printable written as \xNN, and shortened if need be. */
cli_text_t cli_escape(const char *text);

/* "512 B", "4 KiB" or "1.5 GiB". */
cli_text_t cli_size(uint64_t bytes);

/* Reads "4096", "4k", "4KB" or "4 KiB" as the value of `option`, or exits. */
uint64_t cli_parse_size(const char *option, const char *text, uint64_t max);

/* Reads "100000", "100k" or "1M", in powers of ten. */
uint64_t cli_parse_count(const char *option, const char *text, uint64_t min, uint64_t max);

/* Reads "2", "0.5s", "200ms" or "1min". */
double cli_parse_seconds(const char *option, const char *text);

plait_sockaddr_t cli_parse_address(const char *text);

uint64_t cli_now_ns(void);
double cli_seconds_since(uint64_t start_ns);
void cli_sort_times(uint64_t *times, size_t count);

#endif
