/* Edits to real data, which get far deeper into a parser than bytes from nowhere. */
#include "fuzz/fuzz.h"

#define MOST_EDITS 4
#define MOST_FIELDS 24 /* that an edit can choose among */

static void splice(plait_packet_t *bytes, size_t at, size_t dropped, plait_bytes_t added)
{
    size_t kept = bytes->length - at - dropped;

    if (at + added.length + kept <= bytes->capacity) {
        memmove(bytes->data + at + added.length, bytes->data + at + dropped, kept);
        memmove(bytes->data + at, added.data, added.length);
        bytes->length = at + added.length + kept;
    }
}

static uint64_t changed(uint64_t old)
{
    static const uint64_t edges[] = {0,          1,         2,          0xfe,
                                     0xff,       8192,      8193,       0xffff,
                                     UINT32_MAX, INT64_MAX, UINT64_MAX, UINT64_MAX - 63};

    switch (fuzz_below(4)) {
    case 0:
        return old + (uint64_t)(int8_t)fuzz_number(1);
    case 1:
        return old ^ UINT64_C(1) << fuzz_below(64);
    case 2:
        return FUZZ_PICK(edges);
    default:
        return fuzz_number(1 + fuzz_below(8));
    }
}

/* Headers are at the front, so most edits go there. */
static void edit(plait_packet_t *bytes)
{
    size_t how = fuzz_below(8);
    size_t at = fuzz_below(plait_min(bytes->length + 1, how == 7 ? SIZE_MAX : 96));
    size_t width = (size_t)1 << how % 4;
    uint64_t word = 0;

    if (how == 4) {
        splice(bytes, at, 0, fuzz_bytes(fuzz_below(64)));
    } else if (how == 5) {
        splice(bytes, at, fuzz_below(bytes->length - at + 1), fuzz_bytes(0));
    } else if (how == 6) {
        bytes->length = at;
    } else {
        at -= at % width;
        width = plait_min(width, bytes->length - at);
        memcpy(&word, bytes->data + at, width);
        word = changed(word);
        memcpy(bytes->data + at, &word, width);
    }
}

void fuzz_damage(plait_packet_t *bytes)
{
    for (size_t edits = 1 + fuzz_below(MOST_EDITS); edits > 0; edits--) {
        edit(bytes);
    }
}

static void add_field(plait_packet_t *fields, unsigned type, plait_bytes_t value)
{
    const plait_field_t head = {(uint16_t)type, (uint16_t)value.length};

    if (fields->length + sizeof head + value.length <= fields->capacity) {
        splice(fields, fields->length, 0, (plait_bytes_t){(const uint8_t *)&head, sizeof head});
        splice(fields, fields->length, 0, value);
    }
}

/* A device is three fields, and a run of them stays apart by the first byte of each. */
static void repeat_three(plait_packet_t *fields, plait_bytes_t from)
{
    bool distinct = fuzz_flag();
    plait_bytes_t value;
    unsigned type;

    for (size_t copies = fuzz_below(256); copies > 0; copies--) {
        plait_bytes_t rest = from;

        for (unsigned i = 0; i < 3 && (type = plait_fields_next(&rest, &value)) != 0; i++) {
            size_t start = fields->length + sizeof(plait_field_t);

            add_field(fields, type, value);
            if (distinct && type == PLAIT_FIELD_NAME && start < fields->length) {
                fields->data[start] = (uint8_t)copies;
            }
        }
    }
}

/* Copies fields, with the one number `chosen` changed. Those inside an OFFER have numbers too. */
static void rewrite(plait_packet_t *to, plait_bytes_t from, size_t *chosen, bool nested)
{
    uint8_t scratch[PLAIT_MAX_FRAME];
    plait_bytes_t value;
    unsigned type;

    for (plait_bytes_t before = from; (type = plait_fields_next(&from, &value)) != 0;
         before = from) {
        plait_packet_t copy = {memcpy(scratch, value.data, value.length), sizeof scratch,
                               value.length};
        size_t how = (*chosen)-- == 0 ? fuzz_below(8) : SIZE_MAX;

        if (how == 0) {
            continue;
        }
        if (how == 1) {
            repeat_three(to, before);
        } else if (how == 2) {
            type = (unsigned)fuzz_below(MOST_FIELDS);
        } else if (how != SIZE_MAX) {
            fuzz_damage(&copy);
        } else if (type == PLAIT_FIELD_OFFER && !nested) {
            copy.length = 0;
            rewrite(&copy, value, chosen, true);
        }
        add_field(to, type, (plait_bytes_t){copy.data, copy.length});
    }
}

void fuzz_damage_packet(plait_packet_t *packet)
{
    const size_t prefix = sizeof(plait_prefix_t);
    size_t how = fuzz_below(16);

    for (size_t edits = how % MOST_EDITS + 1; edits > 0 && packet->length >= prefix; edits--) {
        uint8_t *old = fuzz_copy(packet->data, packet->length);
        plait_bytes_t fields = {old + prefix, packet->length - prefix};
        size_t chosen = fuzz_flag() ? fuzz_below(MOST_FIELDS) : 0;

        packet->length = prefix;
        rewrite(packet, fields, &chosen, false);
        ((plait_prefix_t *)packet->data)->length = (uint32_t)packet->length;
        free(old);
    }
    if (how >= 14) {
        fuzz_damage(packet);
    }
}
