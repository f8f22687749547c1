/* A file that appears whole or not at all. */
#ifndef PLAIT_CP_OUTPUT_H
#define PLAIT_CP_OUTPUT_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

typedef struct output {
    int fd;
    int folder; /* -1 for a pipe or device, which is written as the data comes */
    char name[NAME_MAX + 1];
    char temporary[40];
    bool named;      /* the data is in `folder` under the name `temporary` */
    struct stat old; /* the file to be replaced; its mode is zero if there is none */
} output_t;

/* Exits if `path` cannot be written. "-" is standard output. Nothing at `path` changes yet. */
void output_open(output_t *output, const char *path);

/* These return false and set errno when they fail. */
bool output_reserve(const output_t *output, uint64_t size);
bool output_write(const output_t *output, const char *data, size_t length);

/* Puts the file on disk under its name. A new one gets `mode`, less the umask. */
bool output_commit(output_t *output, mode_t mode);

/* Drops whatever was not committed. */
void output_close(output_t *output);

#endif
