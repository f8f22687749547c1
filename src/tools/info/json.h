/* Writing JSON that is valid whatever bytes its texts hold. */
#ifndef PLAIT_TOOLS_INFO_JSON_H
#define PLAIT_TOOLS_INFO_JSON_H

#include "tools/common/cli.h"

#include <jansson.h>
#include <stdio.h>

/* JSON holds only UTF-8, while the environment, file names and peers give any bytes. */
static inline json_t *json_text(const char *text)
{
    json_t *string = text != NULL ? json_string(text) : json_null();

    return string != NULL ? string : json_string(cli_escape(text).text);
}

/* Writes a document to standard output, and frees it. */
static inline void json_print(json_t *all)
{
    if (all == NULL) {
        cli_die(CLI_FAILED, "out of memory");
    }
    json_dumpf(all, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(all);
}

#endif
