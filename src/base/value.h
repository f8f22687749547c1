/* The value of one setting, as people type it. */
#ifndef PLAIT_BASE_VALUE_H
#define PLAIT_BASE_VALUE_H

#include "base/span.h"
#include "base/text.h"

/* Whether `text` is a value of `setting`; if so, stores its number, which for text is zero. A
 * setting whose `max` is zero has no upper limit. */
bool plait_value_parse(const plait_uct_setting_t *setting, plait_span_t text, uint64_t *number);

/* Appends the accepted forms, as the end of a sentence that starts "expected ". */
void plait_value_forms(const plait_uct_setting_t *setting, plait_text_t *forms);

#endif
