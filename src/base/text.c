/* Bounded text building, and cleaning of untrusted text. */
#include "base/text.h"

#include <stdio.h>

plait_text_t plait_text(char *data, size_t capacity)
{
    if (capacity > 0) {
        data[0] = '\0';
    }
    return (plait_text_t){.data = data, .capacity = capacity};
}

void plait_text_add(plait_text_t *text, const char *format, ...)
{
    size_t room = text->length < text->capacity ? text->capacity - text->length : 0;
    va_list args;

    va_start(args, format);
    int length = vsnprintf(room > 0 ? text->data + text->length : NULL, room, format, args);
    va_end(args);
    if (length > 0) {
        text->length += (size_t)length;
    }
}

void plait_text_clean(char *to, size_t capacity, const char *from, size_t length)
{
    size_t count = 0;

    if (capacity == 0) {
        return;
    }
    for (; count < capacity - 1 && count < length && from[count] != '\0'; count++) {
        to[count] = (char)(from[count] >= ' ' && from[count] <= '~' ? from[count] : '?');
    }
    to[count] = '\0';
}
