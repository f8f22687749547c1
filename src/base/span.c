/* Trims, splits and compares pieces of text, the same way in every locale. */
#include "base/span.h"

#include <string.h>
#include <sys/param.h>

#define MAX_COMPARED 64

static bool is_space(char c)
{
    return c != '\0' && strchr(PLAIT_SPACES, c) != NULL;
}

static int lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

plait_span_t plait_span_between(const char *start, const char *end)
{
    while (start < end && is_space(*start)) {
        start++;
    }
    while (start < end && is_space(end[-1])) {
        end--;
    }
    return (plait_span_t){.data = start, .length = (size_t)(end - start)};
}

plait_span_t plait_span(const char *text)
{
    return plait_span_between(text, text + strlen(text));
}

bool plait_span_equal(plait_span_t a, plait_span_t b)
{
    if (a.length != b.length) {
        return false;
    }
    for (size_t i = 0; i < a.length; i++) {
        if (lower(a.data[i]) != lower(b.data[i])) {
            return false;
        }
    }
    return true;
}

bool plait_span_is(plait_span_t span, const char *word)
{
    return plait_span_equal(span, plait_span(word));
}

bool plait_span_starts(plait_span_t span, const char *prefix)
{
    span.length = MIN(span.length, strlen(prefix));
    return plait_span_is(span, prefix);
}

bool plait_span_next(const char **list, const char *separators, plait_span_t *item)
{
    do {
        const char *start = *list + strspn(*list, separators);

        *list = start + strcspn(start, separators);
        *item = plait_span_between(start, *list);
    } while (item->length == 0 && **list != '\0');
    return item->length > 0;
}

int plait_span_find(plait_span_t word, const char *list)
{
    plait_span_t item;

    for (int index = 0; plait_span_next(&list, ",", &item); index++) {
        if (plait_span_equal(word, item)) {
            return index;
        }
    }
    return -1;
}

unsigned plait_span_distance(plait_span_t a, plait_span_t b)
{
    const size_t columns = MIN(b.length, MAX_COMPARED);
    unsigned row[MAX_COMPARED + 1];

    for (unsigned j = 0; j <= MAX_COMPARED; j++) {
        row[j] = j;
    }
    for (size_t i = 0; i < MIN(a.length, MAX_COMPARED); i++) {
        unsigned diagonal = row[0]++;

        for (size_t j = 0; j < columns; j++) {
            unsigned changed = diagonal + (lower(a.data[i]) != lower(b.data[j]));
            unsigned shifted = MIN(row[j], row[j + 1]) + 1;

            diagonal = row[j + 1];
            row[j + 1] = MIN(changed, shifted);
        }
    }
    return row[columns];
}
