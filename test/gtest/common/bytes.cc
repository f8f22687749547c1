/* Makes and compares test data. */
#include "bytes.h"

#include <algorithm>
#include <cstring>

/* SplitMix64. */
uint64_t Random::next()
{
    state_ += 0x9e3779b97f4a7c15;
    uint64_t mixed = (state_ ^ (state_ >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
}

Bytes pattern(size_t length, uint64_t seed)
{
    Random random(Random(seed).next());
    Bytes bytes(length + sizeof(uint64_t));
    uint8_t *data = bytes.data();
    for (size_t offset = 0; offset < length; offset += sizeof(uint64_t)) {
        const uint64_t word = random.next();
        memcpy(data + offset, &word, sizeof(word));
    }
    bytes.resize(length);
    return bytes;
}

Bytes bytes_of(const std::string &text)
{
    return bytes_of(text.data(), text.size());
}

Bytes bytes_of(const void *data, size_t length)
{
    const auto *start = static_cast<const uint8_t *>(data);
    return {start, start + length};
}

void fill(Buffer buffer, uint8_t value)
{
    std::fill_n(buffer.bytes(), buffer.length, value);
}

void copy(Buffer from, Buffer to)
{
    std::copy_n(from.bytes(), std::min(from.length, to.length), to.bytes());
}

std::string difference(Buffer expected, Buffer actual)
{
    using std::to_string;
    if (expected.length != actual.length) {
        return to_string(actual.length) + " bytes instead of " + to_string(expected.length);
    }
    if (actual.length == 0 || memcmp(expected.data, actual.data, actual.length) == 0) {
        return "";
    }

    const auto [wanted, found] =
        std::mismatch(expected.bytes(), expected.bytes() + expected.length - 1, actual.bytes());
    return "byte " + to_string(found - actual.bytes()) + " of " + to_string(actual.length) +
           " is " + to_string(*found) + " instead of " + to_string(*wanted);
}
