/* The fixture of the set-up suites: a folder of modules, contexts over it, and shell commands. */
#ifndef PLAIT_TEST_SETUP_H
#define PLAIT_TEST_SETUP_H

#include "common/harness.h"

#include <gtest/gtest.h>

#include <vector>

using Strings = std::vector<std::string>;

testing::AssertionResult has_text(const std::string &text, const std::string &part);
#define EXPECT_TEXT(text, part) EXPECT_TRUE(has_text(text, part))

std::string read_file(const std::string &path);
void write_file(const std::string &path, const std::string &content);
std::string source_path(const std::string &relative);

/* `text` as one word of a shell command. */
std::string shell_word(const std::string &text);

struct Outcome {
    int status;
    std::string out;
    std::string err;
};

/* Each test starts with an empty folder as PLAIT_PLUGIN_PATH, and no other setting. */
class SetupTest : public testing::Test
{
protected:
    void SetUp() override;
    void TearDown() override;

    void set_variable(const std::string &name, const std::string &value);
    /* Puts copies of the stub in the folder; stub.c says what the names mean. */
    void add_stubs(const Strings &names, const std::string &subfolder = ".") const;
    std::string module_path(const std::string &name) const;

    /* Replaces `context`, and keeps what was logged and the error. */
    plait_status_t create(const Strings &settings = {}, uint32_t flags = 0);

    plait_setting_info_t setting(const std::string &name) const;
    plait_device_info_t entry(const std::string &component, const char *device = nullptr) const;
    /* Why it is unused, or "used". */
    std::string state(const std::string &component, const char *device = nullptr) const;

    /* Runs a shell command in the folder. */
    Outcome run(const std::string &command) const;

    std::string folder;
    plait_context_t *context = nullptr;
    std::string log;
    std::string error;

private:
    Strings variables_;
};

#endif
