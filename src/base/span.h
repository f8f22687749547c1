/* Pieces of what people type, compared without regard to letter case or surrounding space. */
#ifndef PLAIT_BASE_SPAN_H
#define PLAIT_BASE_SPAN_H

#include <stdbool.h>
#include <stddef.h>

#define PLAIT_SPACES " \t\n\v\f\r"

typedef struct plait_span {
    const char *data;
    size_t length;
} plait_span_t;

/* The arguments of "%.*s", cut short so that a message keeps room for its explanation. */
#define PLAIT_QUOTE(span) (int)((span).length < 100 ? (span).length : 100), (span).data

/* Both leave out the space at either end. */
plait_span_t plait_span(const char *text);
plait_span_t plait_span_between(const char *start, const char *end);

bool plait_span_equal(plait_span_t a, plait_span_t b);
bool plait_span_is(plait_span_t span, const char *word);
bool plait_span_starts(plait_span_t span, const char *prefix);

/* Takes the next item that is not empty from a list, and moves `*list` past it. */
bool plait_span_next(const char **list, const char *separators, plait_span_t *item);

/* The position of `word` in a list separated by commas, or -1. */
int plait_span_find(plait_span_t word, const char *list);

/* How many characters must be added, dropped or changed to turn one into the other. Only the
 * first 64 of each count. */
unsigned plait_span_distance(plait_span_t a, plait_span_t b);

#endif
