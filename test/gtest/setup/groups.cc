/* The groups in which a module gives its operations. */
#include "setup.h"

#include <cstddef>
#include <cstring>
#include <plait/uct_memory.h>
#include <set>

extern "C" {
#include "uct/groups.h"
}

namespace
{

class groups : public testing::Test
{
protected:
    using Operation = void (*)();

    template <typename Function> static void give(Function &operation)
    {
        operation = reinterpret_cast<Function>(static_cast<Operation>([] {}));
    }

    template <typename... Functions> static void give_each(Functions &...operations)
    {
        (give(operations), ...);
    }

    template <typename Table> static void put(Table &table, size_t offset, Operation operation)
    {
        memcpy(reinterpret_cast<char *>(&table) + offset, &operation, sizeof(operation));
    }

    template <typename Table> static void fill(Table &table)
    {
        for (size_t offset = 0; offset < sizeof(table); offset += sizeof(Operation)) {
            put(table, offset, [] {});
        }
    }

    /* The offsets of the operations that a module with all the others can do without. */
    template <typename Table> std::set<size_t> dispensable(Table &table)
    {
        std::set<size_t> found;

        for (size_t offset = 0; offset < sizeof(table); offset += sizeof(Operation)) {
            fill(table);
            put(table, offset, nullptr);
            if (refusal().empty()) {
                found.insert(offset);
            }
        }
        return found;
    }

    std::string refusal() const
    {
        char buffer[512];
        plait_text_t reason = plait_text(buffer, sizeof(buffer));
        const bool accepted = plait_groups_check(&component, &reason);

        EXPECT_EQ(accepted, reason.length == 0);
        return buffer;
    }

    void SetUp() override
    {
        give_each(ops.list_devices, ops.open, ops.destroy, ops.connect, ops.close, ops.send);
    }

    plait_uct_component_t component{};
    plait_uct_ops_t &ops = component.ops;
    plait_uct_rdma_ops_t rdma{};
    plait_uct_memory_ops_t memory{};
};

TEST_F(groups, six_operations_make_a_transport)
{
    EXPECT_EQ("", refusal());
}

TEST_F(groups, frames_can_take_the_place_of_send)
{
    ops.send = nullptr;
    EXPECT_TEXT(refusal(), "'stream' lacks 'send';");
    give(ops.reserve);
    EXPECT_TEXT(refusal(), "'frames' lacks 'commit' and 'unread';");
    give_each(ops.commit, ops.unread);
    EXPECT_EQ("", refusal());
}

TEST_F(groups, any_member_calls_for_the_rest_of_its_group)
{
    const plait_uct_ops_t least = ops;

    give(ops.withdraw);
    EXPECT_TEXT(refusal(), "'direct reads' lacks 'expose' and 'read';");
    ops = least;
    give(ops.remove_device);
    EXPECT_TEXT(refusal(), "'hotplug' lacks 'watch_devices' and 'add_device';");
    ops = least;
    give(ops.hold);
    EXPECT_TEXT(refusal(), "'shared memory' lacks 'allocate', 'release', 'attach' and 'detach';");
}

TEST_F(groups, a_connection_manager_needs_to_listen_and_dial_but_starts_no_rdma)
{
    component.kind = PLAIT_UCT_CM;
    ops.list_devices = nullptr;
    ops.connect = nullptr;
    EXPECT_TEXT(refusal(), "'basics' lacks 'listen', 'unlisten' and 'dial';");
    give_each(ops.listen, ops.unlisten, ops.dial);
    component.rdma = &rdma;
    EXPECT_TEXT(refusal(), "'RDMA' lacks 'enrol', ");
    fill(rdma);
    rdma.start = nullptr;
    EXPECT_EQ("", refusal());
}

/* The next three fail when a header gains an operation that src/uct/groups.c does not know. */

TEST_F(groups, only_the_extras_of_uct_h_can_be_left_out_alone)
{
#define AT(name) offsetof(plait_uct_ops_t, name)
    const std::set<size_t> extras = {AT(progress), AT(arm),    AT(health),      AT(is_queued),
                                     AT(takes),    AT(fill),   AT(mark_closed), AT(hold),
                                     AT(replace),  AT(listen), AT(unlisten),    AT(dial)};
#undef AT

    EXPECT_EQ(extras, dispensable(ops));
}

TEST_F(groups, of_the_rdma_operations_only_confirm_can_be_left_out_alone)
{
    component.rdma = &rdma;
    EXPECT_EQ(std::set<size_t>{offsetof(plait_uct_rdma_ops_t, confirm)}, dispensable(rdma));
}

TEST_F(groups, no_operation_of_a_memory_type_can_be_left_out_alone)
{
    component = {};
    component.kind = PLAIT_UCT_MEMORY;
    component.memory = &memory;
    EXPECT_EQ(std::set<size_t>{}, dispensable(memory));
}

} // namespace
