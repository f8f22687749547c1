/* The packet that brings up an rc_verbs queue pair: what is read can be written and read again, and
 * leads to terms that this end's device can meet. */
#include "fuzz/fuzz.h"
#include "plugins/verbs/rules.h"

static void check(const plait_verbs_hello_t *theirs)
{
    static const plait_verbs_hello_t ours = {
        .credits = 64, .mtu = 2048, .reads_out = 8, .reads_in = 4, .max_message = 1 << 30};
    plait_verbs_terms_t terms = plait_verbs_agree(&ours, theirs);
    uint8_t bytes[PLAIT_VERBS_MAX_HELLO];
    plait_verbs_hello_t again;

    FUZZ_CHECK(plait_verbs_hello_read(bytes, plait_verbs_hello_write(theirs, bytes), &again) ==
               PLAIT_OK);
    FUZZ_CHECK(memcmp(theirs, &again, offsetof(plait_verbs_hello_t, refusal)) == 0 &&
               strcmp(theirs->refusal, again.refusal) == 0);
    FUZZ_CHECK(terms.mtu >= IBV_MTU_256 && terms.mtu <= IBV_MTU_2048 && terms.credits > 0);
    FUZZ_CHECK(terms.reads_out >= 1 && terms.reads_out <= ours.reads_out && terms.reads_in >= 1 &&
               terms.reads_in <= ours.reads_in);
    FUZZ_CHECK(terms.max_message >= 256 && terms.max_message <= ours.max_message);
    if (theirs->refusal[0] != '\0') {
        fuzz_check_text(theirs->refusal);
    }
}

void fuzz_one(void)
{
    plait_bytes_t input = fuzz_bytes(SIZE_MAX);
    plait_verbs_hello_t hello;

    if (plait_verbs_hello_read(input.data, input.length, &hello) == PLAIT_OK) {
        check(&hello);
    }
}
