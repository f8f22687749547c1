/* The pages on messages and on limits, against the source. */
#include "meeting.h"

#include <algorithm>
#include <glob.h>
#include <sstream>

namespace
{

/* All the C source, with adjacent string literals joined. */
std::string joined_source()
{
    glob_t found{};
    std::string all;
    glob(SOURCE_DIR "/src/{*,*/*}/*.[ch]", GLOB_BRACE, nullptr, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const std::string text = read_file(found.gl_pathv[i]);
        for (size_t at = 0; at < text.size(); at++) {
            const size_t next = text[at] == '"' ? text.find_first_not_of(" \n", at + 1) : at;
            if (next > at + 1 && next < text.size() && text[next] == '"') {
                at = next;
            } else {
                all += text[at];
            }
        }
    }
    globfree(&found);
    return all;
}

/* Whether one line has the pieces of the message, in their order. */
bool is_in(const std::string &source, const std::string &message)
{
    const std::string gap = "…";
    const size_t cut = message.find(gap);
    const std::string head = message.substr(0, cut);
    for (size_t at = 0; (at = source.find(head, at)) != std::string::npos; at++) {
        if (cut == std::string::npos || is_in(source.substr(at, source.find('\n', at) - at),
                                              message.substr(cut + gap.size()))) {
            return true;
        }
    }
    return false;
}

TEST(pages, every_message_in_troubleshooting_is_in_the_source)
{
    const std::string source = joined_source();
    std::istringstream page(read_file(SOURCE_DIR "/docs/troubleshooting.md"));
    bool in_messages = false;
    unsigned count = 0;

    for (std::string line; std::getline(page, line);) {
        in_messages = line.find("| Message |") == 0 || (in_messages && !line.empty());
        if (in_messages && line.find("| `") == 0) {
            const std::string message = line.substr(3, line.find('`', 3) - 3);
            EXPECT_TRUE(is_in(source, message)) << message;
            count++;
        }
    }
    EXPECT_GT(count, 40U);
    EXPECT_FALSE(is_in(source, "asks for …, which nobody wrote"));
}

TEST(pages, limits_has_the_numbers_of_the_header)
{
    std::string page = read_file(SOURCE_DIR "/docs/limits.md");
    page.erase(std::remove(page.begin(), page.end(), ','), page.end());
#define EXPECT_STATED(limit) EXPECT_HAS(page, "`" #limit "` | " + std::to_string(limit) + " ")
    EXPECT_STATED(PLAIT_MAX_HEADER);
    EXPECT_STATED(PLAIT_MAX_BLOCKS);
    EXPECT_STATED(PLAIT_MAX_ADDRESS);
    EXPECT_STATED(PLAIT_MAX_KEY);
    EXPECT_STATED(PLAIT_MAX_GREETING);
    EXPECT_STATED(PLAIT_MAX_LANES);
}

} // namespace
