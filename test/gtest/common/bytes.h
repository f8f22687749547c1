/* Seeded data, and comparisons that say where two buffers differ. */
#ifndef PLAIT_TEST_BYTES_H
#define PLAIT_TEST_BYTES_H

#include <plait/plait.h>

#include <string>
#include <vector>

using Bytes = std::vector<uint8_t>;

/* The same numbers for a seed on every machine. */
class Random
{
public:
    explicit Random(uint64_t seed) : state_(seed) {}
    uint64_t next();
    size_t below(size_t bound) { return next() % bound; }
    bool one_in(size_t odds) { return below(odds) == 0; }

private:
    uint64_t state_;
};

/* Bytes with no period. A shorter pattern is the start of a longer one with the same seed. */
Bytes pattern(size_t length, uint64_t seed = 1);
Bytes bytes_of(const std::string &text);
Bytes bytes_of(const void *data, size_t length);

/* The `data` and `length` of a post, with their layout. It owns nothing. */
struct Buffer {
    Buffer() = default;
    Buffer(const void *start, size_t count) : data(const_cast<void *>(start)), length(count) {}
    Buffer(const Bytes &bytes) : Buffer(bytes.data(), bytes.size()) {}

    Buffer part(size_t offset, size_t count) const { return {bytes() + offset, count}; }
    uint8_t *bytes() const { return static_cast<uint8_t *>(data); }

    void *data = nullptr;
    size_t length = 0;
    plait_layout_t layout = PLAIT_LAYOUT_BYTES;
    const plait_codec_t *codec = nullptr;
};

template <typename Value> Buffer buffer_of(const Value &value)
{
    return {&value, sizeof(value)};
}

void fill(Buffer buffer, uint8_t value);
void copy(Buffer from, Buffer to);

/* Empty if the contiguous buffers are equal; otherwise says where they first differ. */
std::string difference(Buffer expected, Buffer actual);

#define EXPECT_BYTES(expected, actual) EXPECT_STREQ("", difference(expected, actual).c_str())
#define ASSERT_BYTES(expected, actual) ASSERT_STREQ("", difference(expected, actual).c_str())

#endif
