/* Streams: the bytes received are the bytes that the sends said they took, in order. */
#include "model.h"

namespace sim
{
namespace
{

size_t total(const Side &side, Kind kind)
{
    size_t sum = 0;
    for (const Op *op : side.ops) {
        sum += op->kind == kind && op->ended ? op->moved : 0;
    }
    return sum;
}

Bytes joined(const Side &side, Kind kind)
{
    Bytes bytes;
    for (const Op *op : side.ops) {
        if (op->kind == kind) {
            bytes.insert(bytes.end(), op->content.data(), op->content.data() + op->moved);
        }
    }
    return bytes;
}

void check_length(const Op &op, size_t least)
{
    SIM_CHECK(op.moved <= op.length && (op.status != PLAIT_OK || op.moved >= least),
              "op %u moved %zu of its %zu bytes", op.id, op.moved, op.length);
}

void receive(Side &side, size_t length, bool wait_all)
{
    Op &op = new_op(Kind::STREAM_RECEIVE, *side.node, &side, length);
    op.params.flags = wait_all ? PLAIT_OP_WAIT_ALL : 0;
    choose_layout(op, false);
    op.on_end = [&op] {
        check_length(op, op.params.flags != 0 ? op.length : 1);
        op.content.assign(op.buffer.data(), op.buffer.data() + op.moved);
        op.side->stream_ended = op.side->stream_ended || op.status == PLAIT_ERR_CLOSED;
    };
    posted(op, plait_stream_recv(side.ep, op.data(), op.count(), &op.params, &op.raw));
}

/* Counts as a receive that ends at once. */
void claim_stream(Side &side)
{
    plait_message_t *message = plait_stream_claim(side.ep);
    if (message == nullptr) {
        return;
    }
    Op &op = new_op(Kind::STREAM_RECEIVE, *side.node, &side, 0);
    const auto *bytes = static_cast<const uint8_t *>(message->data);
    op.content.assign(bytes, bytes + message->length);
    drop_handle(op);
    posted(op, PLAIT_OK);
    op.moved = message->length;
    plait_message_release(message);
}

} // namespace

void send_stream(Node &node)
{
    Side *side = open_side(node);
    if (side == nullptr || !side->peer->wanted) {
        return;
    }
    Op &op = new_op(Kind::STREAM_SEND, node, side, payload_length());
    choose_layout(op, true);
    op.on_end = [&op] { check_length(op, op.length); };
    posted(op, plait_stream_send(side->ep, op.data(), op.count(), &op.params, &op.raw));
}

void receive_stream(Node &node)
{
    Side *side = open_side(node);
    if (side != nullptr && dice.one_in(5)) {
        claim_stream(*side);
    } else if (side != nullptr) {
        const size_t length = 1 + payload_length();
        receive(*side, length, dice.one_in(3));
    }
}

void drain_stream(Side &side)
{
    /* An endpoint whose partner ended before they met is paired with one that nobody reads. */
    const bool unread = side.excused && !side.doomed && (side.peer->failed || side.peer->closed);
    for (Op *op : side.ops) {
        const bool hoards = op->kind == Kind::STREAM_RECEIVE && op->params.flags != 0;
        if ((hoards || (unread && op->kind == Kind::STREAM_SEND)) && !op->ended && !op->canceled) {
            cancel(*op);
        }
    }
    plait_ep_info_t info{sizeof(info)};
    if (side.open() && plait_ep_query(side.ep, &info) == PLAIT_OK && info.stream_bytes != 0) {
        receive(side, info.stream_bytes, false);
    }
}

bool stream_owed(const Side &side)
{
    return side.open() && !side.excused &&
           total(side, Kind::STREAM_RECEIVE) < total(*side.peer, Kind::STREAM_SEND);
}

void check_stream(const Side &side)
{
    const Bytes sent = joined(*side.peer, Kind::STREAM_SEND);
    const Bytes received = joined(side, Kind::STREAM_RECEIVE);
    SIM_CHECK(received.size() <= sent.size() &&
                  std::equal(received.begin(), received.end(), sent.begin()),
              "%s received a stream that was not sent", side.name.c_str());
    SIM_CHECK(!side.stream_ended || side.excused || received.size() == sent.size(),
              "the stream to %s ended early", side.name.c_str());
}

} // namespace sim
