/* Reading a peer's buffers, and mapping its regions. */
#include "host.h"

#include <cstring>
#include <fcntl.h>
#include <memory>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

using namespace shm_test;

static const size_t page = size_t(getpagesize());

struct key {
    explicit key(const plait_uct_memory_t *memory) { memcpy(bytes, memory->key, sizeof(bytes)); }
    uint8_t bytes[PLAIT_UCT_KEY_SIZE];
};

class shm_read : public linked
{
protected:
    void SetUp() override
    {
        iovec nothing{&source, 1};

        if (process_vm_readv(getpid(), &nothing, 1, &nothing, 1, 0) != 1) {
            GTEST_SKIP() << "process_vm_readv is forbidden here";
        }
    }

    void TearDown() override { withdraw(); }

    key expose(const void *address, size_t length)
    {
        withdraw();
        EXPECT_EQ(PLAIT_OK, ops().expose(a.iface, address, length, &exposed));
        return key(exposed);
    }

    void withdraw()
    {
        if (exposed != nullptr) {
            ops().withdraw(a.iface, exposed);
            exposed = nullptr;
        }
    }

    plait_status_t read(plait_lane &lane, const key &from, size_t offset, size_t length)
    {
        copy.assign(length, '-');
        iovec iov[] = {{copy.data(), length / 3},
                       {nullptr, 0},
                       {copy.data() + length / 3, length - length / 3}};
        const plait_uct_fetch_t fetch{from.bytes, offset, iov, 3};
        return ops().read(lane.uct, &fetch, 1);
    }

    std::string source = pattern(100000, 7);
    std::string copy;
    plait_uct_memory_t *exposed = nullptr;
};

TEST_F(shm_read, fills_a_vector_from_any_offset_within_bounds)
{
    key from = expose(source.data(), source.size());

    ASSERT_EQ(PLAIT_OK, read(in, from, 123, source.size() - 123));
    EXPECT_EQ(source.substr(123), copy);
    EXPECT_EQ(PLAIT_OK, read(in, from, source.size(), 0));
    EXPECT_EQ(PLAIT_ERR_PROTOCOL, read(in, from, 1, source.size()));
    EXPECT_EQ(PLAIT_ERR_PROTOCOL, read(in, from, SIZE_MAX, 2));
}

TEST_F(shm_read, a_withdrawn_key_stays_dead_when_its_record_is_reused)
{
    key old = expose(source.data(), source.size());
    const plait_uct_memory_t *record = exposed;

    withdraw();
    EXPECT_EQ(PLAIT_ERR_WITHDRAWN, read(in, old, 0, 100));
    key fresh = expose(source.data(), source.size());
    EXPECT_EQ(record, exposed);
    EXPECT_EQ(PLAIT_ERR_WITHDRAWN, read(in, old, 0, 100));
    EXPECT_EQ(PLAIT_OK, read(in, fresh, 0, 100));
}

TEST_F(shm_read, several_fetches_succeed_only_while_every_buffer_is_exposed)
{
    /* Out of order, and with tokens both near each other and far apart. */
    const size_t chosen[PLAIT_UCT_MAX_FETCHES] = {5, 0, 63, 64, 199, 7, 130, 129};
    std::vector<plait_uct_memory_t *> buffers(200);
    std::vector<key> keys;
    iovec rooms[PLAIT_UCT_MAX_FETCHES];
    plait_uct_fetch_t fetches[PLAIT_UCT_MAX_FETCHES];
    std::string expected;

    for (size_t i = 0; i < buffers.size(); i++) {
        ASSERT_EQ(PLAIT_OK, ops().expose(a.iface, &source[100 * i], 100, &buffers[i]));
        keys.emplace_back(buffers[i]);
    }
    copy.assign(size_t(90) * PLAIT_UCT_MAX_FETCHES, '-');
    for (size_t i = 0; i < PLAIT_UCT_MAX_FETCHES; i++) {
        rooms[i] = {&copy[90 * i], 90};
        fetches[i] = {keys[chosen[i]].bytes, i, &rooms[i], 1};
        expected += source.substr(100 * chosen[i] + i, 90);
    }
    for (size_t gone : chosen) {
        EXPECT_EQ(PLAIT_OK, ops().read(in.uct, fetches, PLAIT_UCT_MAX_FETCHES));
        EXPECT_EQ(expected, copy);
        ops().withdraw(a.iface, buffers[gone]);
        EXPECT_EQ(PLAIT_ERR_WITHDRAWN, ops().read(in.uct, fetches, PLAIT_UCT_MAX_FETCHES)) << gone;
        ASSERT_EQ(PLAIT_OK, ops().expose(a.iface, &source[100 * gone], 100, &buffers[gone]));
        keys[gone] = key(buffers[gone]);
    }
    for (plait_uct_memory_t *buffer : buffers) {
        ops().withdraw(a.iface, buffer);
    }
}

TEST_F(shm_read, a_read_that_is_cut_short_never_succeeds)
{
    auto *pages = static_cast<char *>(
        mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    key old = expose(pages, 2 * page);

    ASSERT_EQ(0, mprotect(pages + page, page, PROT_NONE));
    key current = expose(pages, 2 * page);
    EXPECT_EQ(PLAIT_ERR_WITHDRAWN, read(in, old, 0, 2 * page));
    EXPECT_EQ(PLAIT_ERR_UNSUPPORTED, read(in, current, 0, 2 * page));
    munmap(pages, 2 * page);
}

TEST_F(shm_read, the_setting_turns_off_both_halves)
{
    host off(0, false);
    plait_uct_memory_t *memory = nullptr;

    EXPECT_EQ(PLAIT_ERR_UNSUPPORTED, ops().expose(off.iface, source.data(), 1, &memory));
    EXPECT_EQ(PLAIT_ERR_UNSUPPORTED, read(off.connect(a.device), expose(source.data(), 9), 0, 9));
}

TEST_F(shm_read, is_unsupported_where_the_kernel_forbids_it)
{
    key from = expose(source.data(), source.size());

    if (geteuid() == 0 && !succeeded(spawn([] { return setuid(12345) == 0; }))) {
        GTEST_SKIP() << "root cannot give up its rights here";
    }

    prctl(PR_SET_DUMPABLE, 0);
    bool refused = succeeded(spawn([&] {
        host child;
        plait_lane &lane = child.connect(a.device);

        return (geteuid() != 0 || setuid(12345) == 0) &&
               read(lane, from, 0, 10) == PLAIT_ERR_UNSUPPORTED;
    }));
    prctl(PR_SET_DUMPABLE, 1);
    EXPECT_TRUE(refused);
}

class slow_shm_read : public shm_read
{
};

TEST_F(slow_shm_read, goes_on_past_the_limit_of_one_call)
{
    const size_t piece = 16 << 20, length = 160 * piece;
    auto *large = static_cast<char *>(mmap(nullptr, length, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    ASSERT_NE(MAP_FAILED, large);
    copy.assign(piece, '-');
    std::vector<iovec> iov(length / piece, {copy.data(), piece});

    large[length - 1] = 'z';
    const key from = expose(large, length);
    const plait_uct_fetch_t fetch{from.bytes, 0, iov.data(), 160};
    EXPECT_EQ(PLAIT_OK, ops().read(in.uct, &fetch, 1));
    EXPECT_EQ('z', copy.back());
    munmap(large, length);
}

using memory_ptr = std::unique_ptr<plait_uct_memory_t, void (*)(plait_uct_memory_t *)>;

static memory_ptr allocate(size_t length, void *fixed = nullptr, plait_status_t expected = PLAIT_OK)
{
    plait_uct_memory_t *memory = nullptr;
    plait_uct_reason_t reason{};

    EXPECT_EQ(expected, ops().allocate(fixed, length, &memory, &reason)) << reason.text;
    EXPECT_EQ(expected != PLAIT_OK, reason.text[0] != '\0');
    return {memory, ops().release};
}

static memory_ptr attach(const key &from, size_t length, bool writable = true)
{
    plait_uct_memory_t *memory = nullptr;

    ops().attach(from.bytes, length, writable, &memory);
    return {memory, ops().detach};
}

static char *bytes(const memory_ptr &memory)
{
    return static_cast<char *>(memory->address);
}

TEST(shm_region, another_process_maps_it_without_help)
{
    memory_ptr region = allocate(10000);

    EXPECT_EQ(std::string(10000, '\0'), std::string(bytes(region), 10000));
    EXPECT_TRUE(succeeded(spawn([&] {
        bool inherited = msync(region->address, page, MS_ASYNC) == 0;
        memory_ptr view = attach(key(region.get()), 10000);

        return !inherited && view && *view->live && (bytes(view)[9999] = 'x');
    })));
    EXPECT_EQ('x', bytes(region)[9999]);
}

TEST(shm_region, a_late_store_misses_the_next_region_at_that_address)
{
    memory_ptr region = allocate(page);
    key old(region.get());
    memory_ptr view = attach(old, page);
    void *address = region->address;

    ASSERT_TRUE(view);
    region.reset();
    EXPECT_EQ(0u, *view->live);
    region = allocate(page, address);
    ASSERT_EQ(address, region->address);
    bytes(view)[0] = 'x';
    EXPECT_EQ('\0', bytes(region)[0]);
    EXPECT_FALSE(attach(old, page));
}

TEST(shm_region, a_view_keeps_the_pages_of_a_released_region_unless_it_may_linger)
{
    for (const bool lingers : {false, true}) {
        memory_ptr region = allocate(page);
        memory_ptr view = attach(key(region.get()), page);
        unsigned char resident = 0;

        bytes(region)[0] = 'x';
        ASSERT_EQ('x', bytes(view)[0]);
        region->lingers = lingers;
        region.reset();
        ASSERT_EQ(0, mincore(view->address, page, &resident));
        EXPECT_EQ(!lingers, resident & 1);
        EXPECT_EQ(lingers ? 0 : 'x', bytes(view)[0]);
    }
}

/* By system call, since a sanitizer's mlockall() does nothing. */
TEST(shm_region, a_view_brings_in_no_pages_though_its_process_locks_all_memory)
{
    memory_ptr region = allocate(2 * page);
    unsigned char resident[2] = {};

    EXPECT_TRUE(succeeded(spawn([&] {
        const bool locked = syscall(SYS_mlockall, MCL_FUTURE) == 0;
        memory_ptr view = attach(key(region.get()), 2 * page);

        syscall(SYS_munlockall);
        return locked && view && (bytes(view)[0] = 'x');
    })));
    ASSERT_EQ(0, mincore(region->address, 2 * page, resident));
    EXPECT_EQ(1, resident[0] & 1);
    EXPECT_EQ(0, resident[1] & 1);
}

TEST(shm_region, a_view_without_the_right_cannot_be_made_writable)
{
    memory_ptr region = allocate(page);
    memory_ptr view = attach(key(region.get()), page, false);

    ASSERT_TRUE(view);
    EXPECT_NE(0, mprotect(view->address, page, PROT_READ | PROT_WRITE));
}

TEST(shm_region, a_wrong_length_or_secret_attaches_nothing)
{
    memory_ptr region = allocate(100);

    for (size_t length : {size_t{0}, size_t{101}, 2 * page, SIZE_MAX}) {
        EXPECT_FALSE(attach(key(region.get()), length));
    }
    for (size_t i = 8; i < 24; i++) {
        key wrong(region.get());
        wrong.bytes[i] ^= 1;
        EXPECT_FALSE(attach(wrong, 100));
    }
}

TEST(shm_region, a_key_that_names_another_kind_of_file_does_not_open_it)
{
    memory_ptr region = allocate(100);
    key wrong(region.get());
    int ends[2];

    /* Opening the read end of a pipe that has no writer would block. */
    ASSERT_EQ(0, pipe(ends));
    close(ends[1]);
    memcpy(wrong.bytes + 4, &ends[0], sizeof(int));
    EXPECT_FALSE(attach(wrong, 100, false));
    close(ends[0]);
}

TEST(shm_region, taken_addresses_and_absurd_sizes_are_refused)
{
    memory_ptr region = allocate(page);

    bytes(region)[0] = 'x';
    allocate(page, region->address, PLAIT_ERR_IN_USE);
    EXPECT_EQ('x', bytes(region)[0]);
    allocate(SIZE_MAX, nullptr, PLAIT_ERR_NO_MEMORY);
    allocate(size_t{1} << 60, nullptr, PLAIT_ERR_NO_MEMORY);
}

TEST(shm_region, may_be_empty)
{
    memory_ptr region = allocate(0);

    EXPECT_TRUE(attach(key(region.get()), 0));
}
