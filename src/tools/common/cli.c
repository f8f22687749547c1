/* Messages and the clock, as the tools' users see them. */
#include "cli.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

static const char *program_name;
static bool status_shown;

void cli_start(const char *program)
{
    program_name = program;
    (void)setlocale(LC_CTYPE, "");
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);

    /* A file that took a closed stream's number would get that stream's text. This stand-in can be
     * neither read nor written, so the stream still acts as closed. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0) {
            (void)open("/dev/null", O_PATH);
        }
    }
}

__attribute__((format(printf, 1, 0))) static void say(const char *format, va_list arguments)
{
    char line[4096];

    (void)vsnprintf(line, sizeof(line), format, arguments);
    (void)fprintf(stderr, "%s%s: %s\n", status_shown ? "\r\033[K" : "", program_name, line);
    status_shown = false;
}

void cli_say(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
}

void cli_die(cli_exit_t code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    if (code == CLI_USAGE) {
        (void)fprintf(stderr, "Try '%s --help'.\n", program_name);
    }
    /* Work was abandoned halfway, so no exit handler should look at it. */
    (void)fflush(stdout);
    _exit((int)code);
}

void cli_check(plait_status_t status)
{
    if (status < PLAIT_OK) {
        cli_die(CLI_FAILED, "%s", plait_last_error());
    }
}

void cli_flush(void)
{
    if (fflush(stdout) != 0 || ferror(stdout)) {
        cli_die(CLI_FAILED, "cannot write the output: %s", strerror(errno));
    }
}

void cli_show_help(const char *usage)
{
    (void)fputs(usage, stdout);
    cli_flush();
    exit(CLI_OK);
}

void cli_show_version(void)
{
    (void)printf("%s %s\n", program_name, plait_version());
    cli_flush();
    exit(CLI_OK);
}

void cli_bad_option(int result, char *const *argv, const struct option *options)
{
    const char letter[] = {'-', (char)optopt, '\0'};
    const char *word = argv[optind - 1];

    for (; options->name != NULL; options++) {
        if (options->val == optopt) {
            cli_die(CLI_USAGE, "option '%s' %s", cli_escape(word).text,
                    result == ':' ? "needs a value" : "takes no value");
        }
    }
    /* Amid several letters, `word` is still the argument before them. */
    cli_die(CLI_USAGE, "unknown option '%s'", cli_escape(optopt == 0 ? word : letter).text);
}

void cli_status(const char *line)
{
    (void)fprintf(stderr, "\r%s\033[K", line);
    status_shown = line[0] != '\0';
}

void *cli_alloc(size_t count, size_t size)
{
    void *memory = calloc(count > 0 ? count : 1, size);

    if (memory == NULL) {
        cli_die(CLI_FAILED, "out of memory for %s", cli_size(count * size).text);
    }
    return memory;
}

cli_text_t cli_escape(const char *text)
{
    enum {
        RESERVE = 16
    }; /* for one character, the dots and the terminator */
    cli_text_t out = {{0}};
    size_t used = 0;

    while (*text != '\0' && used < sizeof(out.text) - RESERVE) {
        mbstate_t state = {0};
        wchar_t character = 0;
        size_t length = mbrtowc(&character, text, strnlen(text, MB_CUR_MAX), &state);

        if (length <= MB_CUR_MAX && iswprint((wint_t)character)) {
            memcpy(out.text + used, text, length);
            used += length;
            text += length;
        } else {
            used += (size_t)snprintf(out.text + used, RESERVE, "\\x%02x", (unsigned char)*text++);
        }
    }
    if (*text != '\0') {
        memcpy(out.text + used, "...", sizeof("..."));
    }
    return out;
}

cli_text_t cli_size(uint64_t bytes)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    cli_text_t out;
    unsigned power = 0;

    while (bytes >> (10 * power) >= 1024) {
        power++;
    }
    uint64_t unit = UINT64_C(1) << (10 * power);
    (void)snprintf(out.text, sizeof(out.text), "%.*f %s", bytes % unit != 0,
                   (double)bytes / (double)unit, names[power]);
    return out;
}

uint64_t cli_now_ns(void)
{
    struct timespec now;

    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

double cli_seconds_since(uint64_t start_ns)
{
    return (double)(cli_now_ns() - start_ns) / 1e9;
}

static int compare_times(const void *first, const void *second)
{
    const uint64_t *a = first;
    const uint64_t *b = second;

    return (*a > *b) - (*a < *b);
}

void cli_sort_times(uint64_t *times, size_t count)
{
    qsort(times, count, sizeof(*times), compare_times);
}
