/* Reading PCI bus ids, and the pairs of PLAIT_GPU_NICS. */
#include "uct/pairs.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define SEPARATORS ",;+" PLAIT_SPACES

/* Takes a hexadecimal number of at most `most` off the end, and the separator before it. */
static bool take_last(plait_span_t *text, char separator, uint64_t most, uint64_t *value)
{
    unsigned digits = 0;

    for (*value = 0; text->length > 0 && text->data[text->length - 1] != separator; digits++) {
        int digit = tolower((unsigned char)text->data[--text->length]);

        if (!isxdigit(digit) || digits == 8) {
            return false;
        }
        *value |= (uint64_t)(isdigit(digit) ? digit - '0' : digit - 'a' + 10) << 4 * digits;
    }
    text->length -= text->length > 1;
    return digits > 0 && *value <= most;
}

plait_bus_id_t plait_bus_id_parse(plait_span_t text)
{
    uint64_t domain = 0;
    uint64_t bus;
    uint64_t device;
    uint64_t function;

    return take_last(&text, '.', 7, &function) && take_last(&text, ':', 31, &device) &&
                   take_last(&text, ':', UINT8_MAX, &bus) &&
                   (text.length == 0 || take_last(&text, '\0', UINT32_MAX, &domain))
               ? plait_bus_id(domain, bus, device, function)
               : PLAIT_NO_BUS_ID;
}

void plait_bus_id_print(plait_bus_id_t id, char text[PLAIT_NAME_SIZE])
{
    text[0] = '\0';
    if (id != PLAIT_NO_BUS_ID) {
        snprintf(text, PLAIT_NAME_SIZE, "%04x:%02x:%02x.%x", (unsigned)(id >> 16),
                 (unsigned)id >> 8 & UINT8_MAX, (unsigned)id >> 3 & 31, (unsigned)id & 7);
    }
}

plait_pairs_t plait_pairs(const char *setting)
{
    return (plait_pairs_t){.rest = plait_span_is(plait_span(setting), "auto") ? "" : setting,
                           .gpu = PLAIT_NO_BUS_ID};
}

/* Moves past a word and an '=' after it. Returns whether there was that sign. */
static bool take_word(plait_pairs_t *pairs, plait_span_t *word)
{
    const char *start = pairs->rest + strspn(pairs->rest, SEPARATORS);

    *word = (plait_span_t){start, strcspn(start, SEPARATORS "=")};
    pairs->rest = start + word->length + strspn(start + word->length, PLAIT_SPACES);
    bool assigns = *pairs->rest == '=';

    pairs->rest += assigns;
    return assigns;
}

bool plait_pairs_next(plait_pairs_t *pairs)
{
    if (take_word(pairs, &pairs->nic)) {
        pairs->gpu = plait_bus_id_parse(pairs->nic);
        if (take_word(pairs, &pairs->nic) || pairs->nic.length == 0) {
            pairs->fault = "a GPU has no NIC";
        }
    }
    if (pairs->nic.length > 0 && pairs->gpu == PLAIT_NO_BUS_ID) {
        pairs->fault = "a pair does not start with a GPU's bus id";
    }
    return pairs->fault == NULL && pairs->nic.length > 0;
}
