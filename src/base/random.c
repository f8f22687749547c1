/* Secrets and unguessable numbers, on libsodium's BLAKE2b. */
#include "base/random.h"
#include "base/platform.h"
#include <sodium.h>
#include <string.h>

plait_secret_t plait_secret_hash(const plait_secret_t *key, const uint8_t *data, size_t length)
{
    plait_secret_t hash;

    crypto_generichash(hash.bytes, sizeof hash.bytes, data, length, key->bytes, sizeof key->bytes);
    return hash;
}

bool plait_secret_equal(const plait_secret_t *a, const plait_secret_t *b)
{
    return crypto_verify_16(a->bytes, b->bytes) == 0;
}

void plait_random_init(plait_random_t *random)
{
    /* It only picks the fastest implementation of the hash, so a failure costs nothing else. */
    int ignored = sodium_init();

    (void)ignored;
    plait_entropy(random->seed.bytes, sizeof random->seed.bytes);
    random->counter = 0;
}

plait_secret_t plait_random_secret(plait_random_t *random)
{
    uint64_t counter = random->counter++;

    return plait_secret_hash(&random->seed, (const uint8_t *)&counter, sizeof counter);
}

uint64_t plait_random_id(plait_random_t *random)
{
    plait_secret_t secret = plait_random_secret(random);
    uint64_t id;

    memcpy(&id, secret.bytes, sizeof id);
    return id != 0 ? id : 1;
}
