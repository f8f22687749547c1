/* Building text in a fixed buffer, and making other people's text safe to print. */
#ifndef PLAIT_BASE_TEXT_H
#define PLAIT_BASE_TEXT_H

#include "base/log.h"

/* `length` counts all that was appended, also what did not fit. `data` is always terminated, and
 * may be NULL with a capacity of zero. */
typedef struct plait_text {
    char *data;
    size_t capacity;
    size_t length;
} plait_text_t;

plait_text_t plait_text(char *data, size_t capacity);
void plait_text_add(plait_text_t *text, const char *format, ...) PLAIT_PRINTF(2, 3);

/* Copies up to `length` bytes, stopping at a terminator, with '?' for all but printable ASCII. */
void plait_text_clean(char *to, size_t capacity, const char *from, size_t length);

#endif
