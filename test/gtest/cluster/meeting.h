/* Two processes, each in surroundings of its own, that try every kind of operation on each other.
 */
#ifndef PLAIT_TEST_CLUSTER_MEETING_H
#define PLAIT_TEST_CLUSTER_MEETING_H

#include "net/hosts.h"
#include "tools/program.h"

/* This process is the server, and a child the client. */
class Meeting
{
public:
    struct Plan {
        std::function<void()> enter; /* run first, in the child */
        Settings settings;
        std::string listen_at; /* empty to connect by worker address */
        std::string dial;      /* if not the listener's own address */
    };

    explicit Meeting(const Plan &plan);

    /* Each side sends, streams, puts, gets and counts, and gives up unless all is right. */
    void converse();
    /* That of the best lane that is open. */
    std::string transport() const;

    Child client;
    Peer server;
    Endpoint *ep = nullptr;
};

/* Gives this process mounts of its own. These two give up if it may not. */
void own_mounts();
void cover(const char *folder, const char *tmpfs_options = "");

/* Bytes that the allocator has handed out. */
size_t heap_in_use();
size_t open_descriptors();

#define EXPECT_HAS(text, part) EXPECT_PRED2(contains, text, part)

#endif
