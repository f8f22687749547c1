/* What the security tests share: key files, and a look at the log and the descriptors. */
#ifndef PLAIT_TEST_SECURITY_PROPS_H
#define PLAIT_TEST_SECURITY_PROPS_H

#include "core/raw_peer.h"

#include <dirent.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

using wire::operator+;

constexpr const char *our_key = "q7Jx0mN2vB9kLw4Zr8TfYc1HsD6gPe3UaXo5iVbK+/M=";
constexpr const char *another_key = "q7Jx0mN2vB9kLw4Zr8TfYc1HsD6gPe3UaXo5iVbK+/m=";

class KeyFile
{
public:
    explicit KeyFile(const std::string &contents = our_key, mode_t mode = 0600)
    {
        if (write(file_.fd(), contents.data(), contents.size()) < 0 ||
            fchmod(file_.fd(), mode) != 0) {
            give_up("cannot write a key file");
        }
    }

    std::string setting() const
    {
        return "PLAIT_AUTH_KEY_FILE=/proc/self/fd/" + std::to_string(file_.fd());
    }

private:
    RawSocket file_{memfd_create("key", MFD_CLOEXEC)};
};

/* Collects what is written to stderr while it lives. */
class Log
{
public:
    Log() { dup2(file_.fd(), STDERR_FILENO); }
    Log(const Log &) = delete;
    Log &operator=(const Log &) = delete;
    ~Log() { dup2(saved_.fd(), STDERR_FILENO); }

    std::string text() const
    {
        std::string all(lseek(file_.fd(), 0, SEEK_CUR), '\0');

        EXPECT_GE(pread(file_.fd(), all.data(), all.size(), 0), 0);
        return all;
    }

private:
    RawSocket saved_{dup(STDERR_FILENO)};
    RawSocket file_{memfd_create("log", MFD_CLOEXEC)};
};

inline unsigned open_descriptors()
{
    DIR *folder = opendir("/proc/self/fd");
    unsigned count = 0;

    while (folder != nullptr && readdir(folder) != nullptr) {
        count++;
    }
    if (folder == nullptr || closedir(folder) != 0) {
        give_up("cannot count descriptors");
    }
    return count;
}

/* Blocks from malloc() that are not freed yet. Zero under a sanitizer, which looks for leaks
 * itself.
 */
long live_blocks();

#define EXPECT_SAYS(text, words) EXPECT_PRED_FORMAT2(testing::IsSubstring, words, text)

#endif
