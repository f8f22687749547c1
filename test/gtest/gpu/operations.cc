/* Every kind of operation on GPU memory, over every transport. */
#include "device.h"

#include <thread>

namespace
{

using gpu_memory = PairTest;
RUN_OVER(gpu_memory, each_transport());

/* One record, fragments, a rendezvous, and several windows with a ragged end. */
const size_t sizes[] = {1, 8, 5000, 30000, 300 * KiB, 2 * MiB + 777};

Buffer scattered(const std::vector<iovec> &entries)
{
    Buffer buffer(entries.data(), entries.size());
    buffer.layout = PLAIT_LAYOUT_IOV;
    return buffer;
}

iovec entry(Buffer buffer)
{
    return {buffer.data, buffer.length};
}

Options typed(plait_memory_type_t type)
{
    Options options;
    options.params.memory_type = type;
    return options;
}

TEST_P(gpu_memory, tagged_messages_go_from_and_to_a_gpu)
{
    for (const size_t size : sizes) {
        SCOPED_TRACE(size);
        const Bytes sent = pattern(size, size);
        Bytes back(size);
        const DeviceMemory first(size), second(size, gpu_count() - 1);
        const Buffer way[] = {sent, first, second, back};

        for (size_t leg = 0; leg < 3; leg++) {
            const Op receive = target().recv(way[leg + 1]);
            finish(to_target().send(way[leg]));
            finish(receive);
        }
        EXPECT_BYTES(sent, second.content());
        EXPECT_BYTES(sent, back);
    }
}

/* On shm, a paused sender leaves the receiver to copy out of its region, from the back. */
TEST_P(gpu_memory, a_message_from_an_allocated_region_reaches_a_gpu)
{
    const Bytes sent = pattern(2 * MiB + 777);
    const Region region = initiator().allocate(sent.size());
    const DeviceMemory sink(sent.size());

    copy(sent, region);
    warm_up();
    const Op send = to_target().send(region);

    finish(to_target().flush());
    if (path().transport == "shm") {
        initiator().pause();
    }
    finish(target().recv(sink));
    EXPECT_BYTES(sent, sink.content());
    if (path().transport == "shm") {
        initiator().resume();
    }
    finish(send);
}

/* Each buffer is new to Plait in the first round, and known in the second. */
TEST_P(gpu_memory, a_copy_that_has_returned_is_over_before_a_post_touches_its_bytes)
{
    for (const Kind kind : {Kind::plain, Kind::managed, Kind::pooled, Kind::mapped}) {
        const DeviceMemory source(Bytes(5000), 0, kind), sink(Bytes(5000), 0, kind);

        for (const uint64_t round : {1U, 2U}) {
            source.store(pattern(5000, round));
            sink.store(Bytes(5000, 0xee));
            const Op receive = target().recv(sink);
            finish(to_target().send(source));
            finish(receive);
            EXPECT_BYTES(pattern(5000, round), sink.content());
        }
    }
    reset_gpu(0);
}

TEST_P(gpu_memory, so_is_one_to_any_piece_of_an_iovec_or_a_list)
{
    const Bytes sent = pattern(200);
    const Region region = target().map(sent.size());
    const Key key = to_target().unpack(region);

    for (const bool listed : {false, true}) {
        const DeviceMemory first(Bytes(sent.begin(), sent.begin() + 100)), second(100);
        const std::vector<iovec> entries = {entry(first), entry(second)};

        fill(region, 0);
        second.store(Bytes(sent.begin() + 100, sent.end()));
        finish(listed ? to_target().put_list({{entries[0].iov_base, key.at(0).address, 100},
                                              {entries[1].iov_base, key.at(100).address, 100}},
                                             key)
                      : to_target().put(scattered(entries), key));
        EXPECT_BYTES(sent, region);
    }
}

TEST_P(gpu_memory, unexpected_short_and_truncated_messages_touch_only_their_bytes)
{
    for (const size_t size : {size_t{100}, size_t{30000}, 700 * KiB}) {
        const DeviceMemory source(pattern(size));
        for (const size_t room : {size - 9, size + 9}) {
            const DeviceMemory sink(size + 20);
            Bytes expected(size + 20);
            const Op send = to_target().send(source, 1, PLAIT_OP_SYNC);
            until([&] { return target().probe(1); });

            EXPECT_EQ(room < size ? PLAIT_ERR_TRUNCATED : PLAIT_OK,
                      wait(target().recv(sink.part(3, room), 1)));
            copy(pattern(std::min(room, size)), Buffer(expected).part(3, std::min(room, size)));
            EXPECT_BYTES(expected, sink.content());
            finish(send);
        }
    }
}

TEST_P(gpu_memory, active_messages_go_eagerly_and_by_rendezvous)
{
    plait_message_t *announced = nullptr;
    const Bytes header = bytes_of("header");
    const std::vector<Arrival> &arrivals = target().collect(1);
    std::unique_ptr<Op> receive;

    for (const size_t size : sizes) {
        const DeviceMemory source(pattern(size)), sink(size);
        const size_t before = arrivals.size();
        finish(to_target().am_send(1, header, source, PLAIT_OP_EAGER));
        until([&] { return arrivals.size() > before; });
        EXPECT_BYTES(pattern(size), arrivals.back().data);

        announced = nullptr;
        target().handle(2, [&](plait_message_t *message) {
            announced = message;
            receive = std::make_unique<Op>(target().recv(message, sink));
        });
        finish(to_target().am_send(2, header, source, PLAIT_OP_RENDEZVOUS));
        ASSERT_NE(nullptr, announced);
        finish(*receive);
        EXPECT_BYTES(pattern(size), sink.content());
    }
}

TEST_P(gpu_memory, a_stream_goes_between_gpus)
{
    const Bytes sent = pattern(600 * KiB);
    const DeviceMemory source(sent), sink(sent.size());
    const Op send = to_target().stream_send(source);

    finish(to_initiator().stream_recv(sink.part(0, 10001), PLAIT_OP_WAIT_ALL));
    finish(to_initiator().stream_recv(sink.part(10001, sent.size() - 10001), PLAIT_OP_WAIT_ALL));
    EXPECT_BYTES(sent, sink.content());
    finish(send);
}

TEST_P(gpu_memory, stream_bytes_that_wait_in_pieces_all_reach_the_gpu)
{
    Bytes sent = pattern(200);
    const DeviceMemory sink(sent.size());

    finish(to_target().stream_send(Buffer(sent).part(0, 100)));
    finish(to_target().stream_send(Buffer(sent).part(100, 100)));
    finish(to_target().flush());
    finish(to_initiator().stream_recv(sink, PLAIT_OP_WAIT_ALL));
    EXPECT_BYTES(sent, sink.content());
}

TEST_P(gpu_memory, puts_and_gets_reach_a_region_on_a_gpu)
{
    for (const size_t size : sizes) {
        SCOPED_TRACE(size);
        const DeviceMemory source(pattern(size)), middle(size + 5), sink(size);
        const Region region = target().map(middle);
        const Key key = to_target().unpack(region);
        Bytes expected(size + 5);
        copy(pattern(size), Buffer(expected).part(5, size));

        finish(to_target().put(source, key.at(5)));
        EXPECT_BYTES(expected, middle.content());
        finish(to_target().get(sink, key.at(5)));
        EXPECT_BYTES(pattern(size), sink.content());
    }
}

TEST_P(gpu_memory, puts_and_gets_reach_host_memory_that_may_be_mapped)
{
    for (const size_t size : sizes) {
        const DeviceMemory source(pattern(size)), sink(size);
        const Region region = target().allocate(size);
        const Key key = to_target().unpack(region);

        finish(to_target().put(source, key));
        EXPECT_BYTES(pattern(size), region);
        finish(to_target().get(sink, key));
        EXPECT_BYTES(pattern(size), sink.content());
    }
}

TEST_P(gpu_memory, a_small_send_or_put_needs_no_operation)
{
    const DeviceMemory source(pattern(64)), sink(128);
    const Region region = target().map(sink);
    const Key key = to_target().unpack(region);
    const void *data = Buffer(source).data;
    warm_up();

    until([&] {
        return plait_tag_send(to_target().raw(), data, 64, 0, nullptr, nullptr) == PLAIT_OK;
    });
    finish(target().recv(sink.part(0, 64)));
    EXPECT_LE(PLAIT_OK, plait_put(to_target().raw(), data, 64, key.at(64).address, key.raw(),
                                  nullptr, nullptr));
    finish(to_target().flush());
    const Bytes content = sink.content();
    EXPECT_BYTES(pattern(64), Buffer(content).part(0, 64));
    EXPECT_BYTES(pattern(64), Buffer(content).part(64, 64));
}

TEST_P(gpu_memory, lists_gather_and_scatter_its_blocks)
{
    constexpr size_t block = 7000, count = 100;
    const Bytes sent = pattern(block * count);
    const DeviceMemory source(sent), middle(sent.size());
    const Region regions[] = {target().map(middle), target().allocate(sent.size())};

    for (const Region &region : regions) {
        const DeviceMemory sink(sent.size());
        const Key key = to_target().unpack(region);
        std::vector<plait_block_t> out, in;
        for (size_t i = 0; i < count; i++) {
            const size_t near = i * 7 % count * block;
            const uint64_t far = key.at(i * 13 % count * block).address;
            out.push_back({.local = source.part(near, block).data, .remote = far, .length = block});
            in.push_back({.local = sink.part(near, block).data, .remote = far, .length = block});
        }
        finish(to_target().put_list(out, key));
        finish(to_target().get_list(in, key));
        EXPECT_BYTES(sent, sink.content());
    }
}

TEST_P(gpu_memory, an_iovec_may_mix_the_host_and_several_gpus)
{
    for (const size_t size : {size_t{100}, 400 * KiB}) {
        const Bytes head = pattern(size, 1);
        Bytes middle(size);
        const DeviceMemory second(pattern(size, 2)), third(pattern(size, 3), gpu_count() - 1);
        const DeviceMemory first(size), last(size);
        const std::vector<iovec> from = {entry(head), {}, entry(second), entry(third)};
        const std::vector<iovec> to = {entry(first), entry(middle), entry(last)};

        const Op send = to_target().send(scattered(from));
        finish(target().recv(scattered(to)));
        finish(send);
        EXPECT_BYTES(head, first.content());
        EXPECT_BYTES(pattern(size, 2), middle);
        EXPECT_BYTES(pattern(size, 3), last.content());
    }
}

TEST_P(gpu_memory, may_be_managed_or_come_from_a_pool)
{
    const DeviceMemory source(pattern(MiB), 0, Kind::managed), sink(Bytes(MiB), 0, Kind::pooled);
    const Op send = to_target().send(source, 0, typed(PLAIT_MEMORY_CUDA));

    finish(target().recv(sink));
    finish(send);
    EXPECT_BYTES(pattern(MiB), sink.content());
}

TEST_P(gpu_memory, is_allocated_zeroed_on_the_threads_gpu_and_freed_with_its_region)
{
    const int gpu = gpu_count() - 1;
    const standin_t *const driver = find_standin();

    for (const plait_memory_type_t type : {PLAIT_MEMORY_CUDA, PLAIT_MEMORY_CUDA_MANAGED}) {
        const CurrentGpu current(gpu);
        auto params = sized<plait_region_params_t>();
        params.length = 100000;
        params.allocate = true;
        params.memory_type = type;
        Region region(target().context(), params);
        int ordinal = -1;
        CUpointer_attribute name = CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
        void *value = &ordinal;

        cuPointerGetAttributes(1, &name, &value, reinterpret_cast<CUdeviceptr>(region.bytes()));
        EXPECT_EQ(gpu, ordinal);
        EXPECT_EQ(type, plait_memory_type_of(region.bytes() + 99999));
        EXPECT_BYTES(Bytes(100000), content_of(region, gpu));
        finish(to_target().put(pattern(100000), to_target().unpack(region)));
        EXPECT_BYTES(pattern(100000), content_of(region, gpu));

        const size_t before = driver != nullptr ? driver->device_bytes : 0;
        region.unmap();
        EXPECT_TRUE(driver == nullptr || driver->device_bytes == before - 100000);
    }
}

TEST(gpu_allocation, needs_a_context_and_room_and_takes_no_address)
{
    const Peer peer;
    auto params = sized<plait_region_params_t>();
    plait_region_t *region = nullptr;
    const auto refusal = [&](plait_status_t status) {
        EXPECT_EQ(status, plait_region_map(peer.context(), &params, &region));
        return plait_last_error();
    };
    params.length = size_t{1} << 44;
    params.allocate = true;
    params.memory_type = PLAIT_MEMORY_CUDA;

    EXPECT_PRED_FORMAT2(testing::IsSubstring, "no CUDA context", refusal(PLAIT_ERR_INVALID));
    const CurrentGpu current(0);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "on GPU 0: CUDA_ERROR_OUT_OF_MEMORY",
                        refusal(PLAIT_ERR_NO_MEMORY));
    params.address = &params;
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "fixed address", refusal(PLAIT_ERR_UNSUPPORTED));
}

TEST(gpu_allocation, has_a_type_that_its_address_tells)
{
    const Peer peer;

    EXPECT_EQ(PLAIT_MEMORY_HOST, plait_memory_type_of(nullptr));
    EXPECT_EQ(PLAIT_MEMORY_HOST, plait_memory_type_of(Bytes(MiB).data()));
    for (const Kind kind : {Kind::plain, Kind::managed, Kind::pooled, Kind::mapped}) {
        EXPECT_EQ(kind == Kind::managed ? PLAIT_MEMORY_CUDA_MANAGED : PLAIT_MEMORY_CUDA,
                  plait_memory_type_of(DeviceMemory(Bytes(9), 0, kind).part(8, 1).data));
    }
}

TEST_P(gpu_memory, takes_no_atomics_and_a_wrong_type_is_refused)
{
    const DeviceMemory device(64);
    const Region on_gpu = target().map(device), on_host = target().allocate(64);
    const Key gpu_key = to_target().unpack(on_gpu), host_key = to_target().unpack(on_host);
    const Bytes host(8);
    plait_atomic_t add{};
    add.width = 8;
    add.result = Buffer(device).data;
    warm_up();

    EXPECT_EQ(PLAIT_ERR_ACCESS, wait(to_target().fetch_add(gpu_key, 1).op));
    EXPECT_EQ(PLAIT_ERR_UNSUPPORTED, wait(to_target().atomic(add, host_key)));
    EXPECT_EQ(PLAIT_ERR_INVALID, wait(to_target().send(host, 0, typed(PLAIT_MEMORY_CUDA))));

    auto params = sized<plait_region_params_t>();
    plait_region_t *region = nullptr;
    params.address = add.result;
    params.length = 64;
    params.access = PLAIT_ACCESS_ATOMIC;
    EXPECT_EQ(PLAIT_ERR_UNSUPPORTED, plait_region_map(target().context(), &params, &region));
    params.access = 0;
    params.length = size_t{1} << 46;
    EXPECT_EQ(PLAIT_ERR_INVALID, plait_region_map(target().context(), &params, &region));
}

TEST_P(gpu_memory, works_again_after_the_application_resets_the_gpu)
{
    for (uint64_t round = 0; round < 2; round++) {
        {
            const DeviceMemory source(pattern(MiB, round)), sink(MiB);
            const Op send = to_target().send(source);
            finish(target().recv(sink));
            finish(send);
            EXPECT_BYTES(pattern(MiB, round), sink.content());
        }
        reset_gpu(0);
    }
}

TEST(gpu_threads, share_a_gpu_and_keep_their_own_cuda_state)
{
    const auto exchange = [](uint64_t seed) {
        Pair pair(each_transport()[seed % 3]);
        const DeviceMemory source(pattern(2 * MiB, seed)), sink(2 * MiB);
        for (unsigned round = 0; round < 3; round++) {
            const Op send = pair.to_target().send(source);
            finish(pair.target().recv(sink));
            finish(send);
        }
        CUcontext context = nullptr;
        EXPECT_EQ(CUDA_SUCCESS, cuCtxGetCurrent(&context));
        EXPECT_EQ(nullptr, context);
        EXPECT_BYTES(pattern(2 * MiB, seed), sink.content());
    };
    std::thread threads[] = {std::thread(exchange, 0), std::thread(exchange, 1),
                             std::thread(exchange, 2)};
    for (std::thread &thread : threads) {
        thread.join();
    }
}

} // namespace
