/* Parses truth values, choices, counts, sizes and times, and describes what each accepts. */
#include "base/value.h"

#include "base/platform.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

#define MAX_DECIMALS_SCALE UINT64_C(1000000000)

typedef struct unit {
    uint64_t scale;
    const char *spellings; /* the first is used for printing */
} unit_t;

typedef struct quantity {
    const char *noun;
    const char *example;
    uint64_t bare_scale; /* of a number with no unit */
    unit_t units[7];     /* largest first, ended by a scale of zero */
} quantity_t;

static const quantity_t counts = {.noun = "a whole number", .example = "", .bare_scale = 1};

static const quantity_t sizes = {
    .noun = "a size",
    .example = ", in bytes or with k, M, G or T",
    .bare_scale = 1,
    .units = {{UINT64_C(1) << 40, "TiB,t,tb,ti"},
              {UINT64_C(1) << 30, "GiB,g,gb,gi"},
              {UINT64_C(1) << 20, "MiB,m,mb,mi"},
              {UINT64_C(1) << 10, "KiB,k,kb,ki"},
              {1, "B,byte,bytes"}},
};

static const quantity_t times = {
    .noun = "a time",
    .example = ", in seconds or with ns, us, ms, s, min or h",
    .bare_scale = PLAIT_SECOND,
    .units = {{3600 * PLAIT_SECOND, "h,hr,hour,hours"},
              {60 * PLAIT_SECOND, "min,m,mins,minute,minutes"},
              {PLAIT_SECOND, "s,sec,secs,second,seconds"},
              {PLAIT_MS, "ms,msec"},
              {PLAIT_US, "us,usec,\xc2\xb5s"},
              {1, "ns,nsec"}},
};

static const quantity_t *quantity_of(const plait_uct_setting_t *setting)
{
    if (setting->type == PLAIT_UCT_SETTING_BYTES) {
        return &sizes;
    }
    return setting->type == PLAIT_UCT_SETTING_TIME ? &times : &counts;
}

static bool allows_auto(const plait_uct_setting_t *setting)
{
    return setting->default_value != NULL &&
           plait_span_is(plait_span(setting->default_value), "auto");
}

static uint64_t upper_limit(const plait_uct_setting_t *setting)
{
    return setting->max == 0 ? UINT64_MAX : setting->max;
}

/* 1, 0, or -1 for neither. */
static int truth_of(plait_span_t text)
{
    if (plait_span_find(text, "y,yes,on,true,1") >= 0) {
        return 1;
    }
    return plait_span_find(text, "n,no,off,false,0") >= 0 ? 0 : -1;
}

/* Any word for yes stands for any other, so that `y` picks the choice `on`. */
static int choice_of(plait_span_t text, const char *choices)
{
    int index = plait_span_find(text, choices);
    int truth = truth_of(text);
    plait_span_t choice;

    for (int i = 0; index < 0 && truth >= 0 && plait_span_next(&choices, ",", &choice); i++) {
        if (truth_of(choice) == truth) {
            index = i;
        }
    }
    return index;
}

/* Zero if there is no such unit. */
static uint64_t scale_of(const quantity_t *quantity, plait_span_t name)
{
    const unit_t *unit = quantity->units;

    if (name.length == 0) {
        return quantity->bare_scale;
    }
    while (unit->scale != 0 && plait_span_find(name, unit->spellings) < 0) {
        unit++;
    }
    return unit->scale;
}

static bool parse_hexadecimal(const char *at, const char *end, uint64_t *number)
{
    for (*number = 0; at < end && isxdigit((unsigned char)*at) && *number >> 60 == 0; at++) {
        *number = *number << 4 | (unsigned)(*at <= '9' ? *at - '0' : (*at | ' ') - 'a' + 10);
    }
    return at == end;
}

/* Not strtod(), which follows the locale, rounds large numbers and takes "nan" and "-1". */
static bool parse_quantity(const quantity_t *quantity, plait_span_t text, uint64_t *number)
{
    const char *end = text.data + text.length;
    const char *at = text.data;
    uint64_t digits = 0;
    uint64_t divisor = 1;
    bool point = false;
    bool any_digit = false;

    /* As the RDMA tools print a P_Key. */
    if (quantity == &counts && text.length > 2 && strncasecmp(at, "0x", 2) == 0) {
        return parse_hexadecimal(at + 2, end, number);
    }
    for (; at < end && ((*at >= '0' && *at <= '9') || (*at == '.' && !point)); at++) {
        if (*at == '.') {
            point = true;
        } else if (divisor < MAX_DECIMALS_SCALE) {
            if (__builtin_mul_overflow(digits, 10, &digits) ||
                __builtin_add_overflow(digits, *at - '0', &digits)) {
                return false;
            }
            divisor *= point ? 10 : 1;
            any_digit = true;
        }
    }

    uint64_t scale = scale_of(quantity, plait_span_between(at, end));
    unsigned __int128 product = (unsigned __int128)digits * scale / divisor;

    *number = (uint64_t)product;
    return any_digit && scale != 0 && product <= UINT64_MAX && (scale > 1 || digits % divisor == 0);
}

bool plait_value_parse(const plait_uct_setting_t *setting, plait_span_t text, uint64_t *number)
{
    int index = 0;

    *number = 0;
    switch (setting->type) {
    case PLAIT_UCT_SETTING_TEXT:
        return true;
    case PLAIT_UCT_SETTING_BOOL:
        index = truth_of(text);
        break;
    case PLAIT_UCT_SETTING_CHOICE:
        index = setting->choices != NULL ? choice_of(text, setting->choices) : -1;
        break;
    case PLAIT_UCT_SETTING_COUNT:
    case PLAIT_UCT_SETTING_BYTES:
    case PLAIT_UCT_SETTING_TIME:
        return (allows_auto(setting) && plait_span_is(text, "auto")) ||
               (parse_quantity(quantity_of(setting), text, number) && *number >= setting->min &&
                *number <= upper_limit(setting));
    default:
        return false;
    }
    *number = (uint64_t)index;
    return index >= 0;
}

static void add_quantity(plait_text_t *forms, const quantity_t *quantity, uint64_t number)
{
    for (const unit_t *unit = quantity->units; number != 0 && unit->scale != 0; unit++) {
        const char *spellings = unit->spellings;
        plait_span_t name;

        if (number % unit->scale == 0 && plait_span_next(&spellings, ",", &name)) {
            plait_text_add(forms, "%" PRIu64 "%.*s", number / unit->scale, PLAIT_QUOTE(name));
            return;
        }
    }
    plait_text_add(forms, "%" PRIu64, number);
}

void plait_value_forms(const plait_uct_setting_t *setting, plait_text_t *forms)
{
    const quantity_t *quantity = quantity_of(setting);

    if (setting->type == PLAIT_UCT_SETTING_BOOL) {
        plait_text_add(forms, "y or n (also yes, no, on, off, true, false, 1, 0)");
        return;
    }
    if (setting->type == PLAIT_UCT_SETTING_CHOICE) {
        plait_text_add(forms, "one of %s", setting->choices);
        return;
    }

    plait_text_add(forms, "%s%s from ", allows_auto(setting) ? "auto, or " : "", quantity->noun);
    add_quantity(forms, quantity, setting->min);
    if (upper_limit(setting) != UINT64_MAX) {
        plait_text_add(forms, " to ");
        add_quantity(forms, quantity, setting->max);
    }
    plait_text_add(forms, "%s", quantity->example);
}
