/* The fixture of the set-up suites. */
#include "setup.h"

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <sys/stat.h>
#include <sys/wait.h>

testing::AssertionResult has_text(const std::string &text, const std::string &part)
{
    if (text.find(part) != std::string::npos) {
        return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "'" << part << "' is not in:\n" << text;
}

std::string read_file(const std::string &path)
{
    std::ifstream file(path, std::ios::binary);
    std::ostringstream content;
    if (!file) {
        give_up("cannot read " + path);
    }
    content << file.rdbuf();
    return content.str();
}

void write_file(const std::string &path, const std::string &content)
{
    if (!(std::ofstream(path, std::ios::binary) << content << std::flush)) {
        give_up("cannot write " + path);
    }
}

std::string source_path(const std::string &relative)
{
    return SOURCE_DIR "/" + relative;
}

std::string shell_word(const std::string &text)
{
    std::string word = "'";
    for (const char character : text) {
        word += character == '\'' ? "'\\''" : std::string(1, character);
    }
    return word + "'";
}

void SetupTest::SetUp()
{
    std::string name = build_path("test/gtest/setup/scratch.XXXXXX");
    ASSERT_NE(nullptr, mkdtemp(name.data()));
    folder = name;
    set_variable("PLAIT_PLUGIN_PATH", folder);
    unsetenv("PLAIT_NET_DEVICES");
    unsetenv("PLAIT_LOG_LEVEL");
}

void SetupTest::TearDown()
{
    if (context != nullptr) {
        plait_context_destroy(context);
    }
    for (const std::string &name : variables_) {
        unsetenv(name.c_str());
    }
    EXPECT_EQ(0, system(("rm -rf " + shell_word(folder)).c_str()));
}

void SetupTest::set_variable(const std::string &name, const std::string &value)
{
    setenv(name.c_str(), value.c_str(), 1);
    variables_.push_back(name);
}

std::string SetupTest::module_path(const std::string &name) const
{
    return folder + "/plait_" + name + ".so";
}

void SetupTest::add_stubs(const Strings &names, const std::string &subfolder) const
{
    const std::string stub = read_file(build_path("test/gtest/setup/.libs/stub.so"));
    const std::string place = folder + "/" + subfolder;
    mkdir(place.c_str(), 0700);
    for (const std::string &name : names) {
        write_file(place + "/plait_" + name + ".so", stub);
    }
}

plait_status_t SetupTest::create(const Strings &settings, uint32_t flags)
{
    std::vector<const char *> list;
    for (const std::string &assignment : settings) {
        list.push_back(assignment.c_str());
    }
    list.push_back(nullptr);
    auto params = sized<plait_context_params_t>();
    params.settings = list.data();
    params.flags = flags;

    if (context != nullptr) {
        plait_context_destroy(context);
        context = nullptr;
    }
    testing::internal::CaptureStderr();
    const plait_status_t status = plait_context_create(&params, &context);
    log = testing::internal::GetCapturedStderr();
    error = status == PLAIT_OK ? "" : plait_last_error();
    return status;
}

plait_setting_info_t SetupTest::setting(const std::string &name) const
{
    auto info = sized<plait_setting_info_t>();
    for (unsigned index = 0; plait_context_setting(context, index, &info) == PLAIT_OK; index++) {
        if (name == info.name) {
            return info;
        }
    }
    give_up("there is no setting " + name);
}

plait_device_info_t SetupTest::entry(const std::string &component, const char *device) const
{
    auto info = sized<plait_device_info_t>();
    for (unsigned index = 0; plait_context_device(context, index, &info) == PLAIT_OK; index++) {
        if (component == info.component &&
            (device == nullptr || (info.device != nullptr && strcmp(device, info.device) == 0))) {
            return info;
        }
    }
    give_up("there is no entry for " + component);
}

std::string SetupTest::state(const std::string &component, const char *device) const
{
    const char *reason = entry(component, device).reason;
    return reason != nullptr ? reason : "used";
}

Outcome SetupTest::run(const std::string &command) const
{
    const int status = system(
        ("cd " + shell_word(folder) + " && (" + command + ") >out 2>err </dev/null").c_str());
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(folder + "/out"),
            read_file(folder + "/err")};
}
