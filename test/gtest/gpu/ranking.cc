/* Distances, the order of each GPU's NICs, the setting that overrides it, and plait_info --topo. */
#include "common/pair.h"
#include "machine.h"

#include <map>
#include <unistd.h>

namespace
{

using namespace xml;

struct Nic {
    std::string name;
    std::string distance;
    bool rdma;
};

using Rankings = std::map<std::string, std::vector<Nic>>;

Rankings rankings(const Settings &settings = {})
{
    const Peer peer(settings);
    auto info = sized<plait_gpu_info_t>();
    Rankings all;
    plait_status_t status = PLAIT_OK;

    for (unsigned i = 0; (status = plait_context_gpu(peer.context(), i, &info)) == PLAIT_OK; i++) {
        std::vector<Nic> &row = all[info.bus_id];
        for (const plait_nic_info_t *const *nic = info.nics; *nic != nullptr; nic++) {
            row.push_back({(*nic)->name, (*nic)->distance, (*nic)->rdma});
        }
    }
    must(status == PLAIT_ERR_NOT_FOUND ? PLAIT_OK : status);
    return all;
}

/* "eth0:root eth1:numa" for each GPU, with " | " between them. */
std::string order(const Settings &settings = {})
{
    std::string text;
    for (const auto &row : rankings(settings)) {
        text += text.empty() ? "" : "| ";
        for (const Nic &nic : row.second) {
            text += nic.name + ":" + nic.distance + " ";
        }
    }
    return text.substr(0, text.size() - 1);
}

/* What the tool prints on either stream, and then its exit status. */
std::string info_tool(const std::string &arguments)
{
    setenv("TOOL", build_path("plait_info").c_str(), 1);
    // NOLINTNEXTLINE(cert-env33-c): the shell joins the streams
    FILE *pipe = popen(("{ \"$TOOL\" " + arguments + " 2>&1; echo $?; }").c_str(), "r");
    std::string text;
    for (int letter = 0; (letter = fgetc(pipe)) != EOF;) {
        text += static_cast<char>(letter);
    }
    pclose(pipe);
    return text;
}

TEST(ranking, goes_from_switch_to_system)
{
    const Machine machine(
        node(0, root(nic("01:00.0", "c") +
                     bridge(bridge(gpu("1a:00.0")) + bridge(nic("1b:00.0", "d"), 1))) +
                    root(nic("00:02.0", "b"))) +
        node(1, root(nic("00:01.0", "a", 16))));
    EXPECT_EQ("d:switch c:root b:numa a:system", order());
}

TEST(ranking, counts_nested_switches_as_switch_and_prefers_fewer_hops)
{
    const Machine machine(
        node(0, root(bridge(bridge(bridge(nic("03:00.0", "outer"))) +
                            bridge(bridge(gpu("04:00.0")) + bridge(nic("05:00.0", "inner")))))),
        1);
    EXPECT_EQ("inner:switch outer:switch", order());
}

TEST(ranking, puts_bandwidth_before_hops_and_heeds_a_slow_bridge)
{
    const Machine machine(
        node(0, root(gpu("00:01.0") + nic("00:02.0", "slow", 4) +
                     bridge(nic("03:00.0", "choked"), 2) + bridge(bridge(nic("04:00.0", "fast"))))),
        1);
    EXPECT_EQ("fast:root slow:root choked:root", order());
}

TEST(ranking, calls_one_bus_over_two_nodes_root)
{
    const Machine machine(node(0, "") + node(1, "") + root(gpu("00:01.0") + nic("00:02.0", "a")));
    EXPECT_EQ("a:root", order());
}

TEST(ranking, does_not_match_unknown_nodes_and_puts_them_last)
{
    const Machine machine(node(0, root(gpu("10:00.0"))) +
                          node(1, root(nic("50:00.0", "known", 1))) + root(gpu("20:00.0")) +
                          root(nic("30:00.0", "lost")) + netdev("virtual"));
    EXPECT_EQ("known:system lost:system virtual:unknown | lost:system known:system virtual:unknown",
              order());
}

TEST(ranking, spreads_gpus_evenly_over_equal_nics)
{
    const std::string two = gpu("00:01.0") + gpu("00:02.0");
    const std::string nics = nic("00:11.0", "a") + nic("00:12.0", "b");
    {
        const Machine machine(node(0, root(two + gpu("00:03.0") + gpu("00:04.0") + nics)), 1);
        EXPECT_EQ("a:root b:root | a:root b:root | b:root a:root | b:root a:root", order());
    }
    const Machine machine(node(0, root(two + nics + nic("00:13.0", "c") + nic("00:14.0", "d"))), 1);
    EXPECT_EQ("a:root b:root c:root d:root | c:root d:root a:root b:root", order());
}

TEST(ranking, prefers_another_card_to_a_second_port)
{
    const Machine machine(
        node(0, root(gpu("00:01.0") + nic("00:02.0", "a0") + nic("00:02.1", "a1") +
                     nic("00:03.0", "b0") + nic("00:03.1", "b1"))),
        1);
    EXPECT_EQ("a0:root b0:root a1:root b1:root", order());
}

TEST(ranking, tells_gpus_from_console_adapters)
{
    const Machine machine(
        node(0, root(pci("00:01.0", "0300 [1a03:2000]") + pci("00:02.0", "0300 [8086:3e92]") +
                     pci("00:03.0", "0300 [1002:515e]") + pci("00:04.0", "0300 [102b:0536]") +
                     pci("00:05.0", "0680 [10de:22a3]") + pci("00:06.0", "0300 [10de:2684]") +
                     pci("00:07.0", "0380 [1002:740f]"))),
        1);
    const Rankings found = rankings();
    EXPECT_EQ(2U, found.size());
    EXPECT_EQ(2U, found.count("0000:00:06.0") + found.count("0000:00:07.0"));
}

TEST(ranking, is_overridden_by_pairs_as_people_type_them)
{
    const Machine machine(node(0, root(gpu("1a:00.0") + nic("1b:00.0", "a"))) +
                          node(1, root(rdma_nic("2b:00.0", "b") + nic("2c:00.0", "c"))));

    for (const std::string pairs :
         {"1a:00.0=c,b", "0000:1A:00.0 = C + b:1\r\n", "00000000:1a:00.0=2C:00.0;1a:0.0=ib_b"}) {
        EXPECT_EQ("c:system b:system a:root", order({"PLAIT_GPU_NICS=" + pairs})) << pairs;
    }
    for (const std::string nothing : {"", " AUTO "}) {
        EXPECT_EQ("a:root b:system c:system", order({"PLAIT_GPU_NICS=" + nothing}));
    }
}

TEST(ranking, takes_pairs_that_the_topology_hides_and_warns_of_a_missing_nic)
{
    const Machine machine(node(0, root(nic("1b:00.0", "a"))), 1);

    testing::internal::CaptureStderr();
    EXPECT_EQ("lo:unknown a:unknown", order({"PLAIT_GPU_NICS=10000:01:00.0=typo+lo"}));
    EXPECT_NE(std::string::npos, testing::internal::GetCapturedStderr().find("without typo"));
}

TEST(ranking, refuses_bad_pairs_when_the_context_is_made)
{
    for (const std::string pairs :
         {"eth0", "=eth0", "1a:00.0", "1a:00.0=", "1a:00=a", "1g:00.0=a", "100:00.0=a", "1a:20.0=a",
          "1a:00.8=a", ":1a:00.0=a", "0:0:1a:00.0=a", "100000000:1a:00.0=a", "1a:00.0=1b:00.0=a",
          "1a:00.0=a,gpu1=b"}) {
        plait_context_t *context = nullptr;
        EXPECT_EQ(PLAIT_ERR_INVALID, create_context({"PLAIT_GPU_NICS=" + pairs}, &context))
            << pairs;
        EXPECT_NE(nullptr, strstr(plait_last_error(), "PLAIT_GPU_NICS")) << pairs;
    }
}

TEST(topo_tool, draws_the_tree_and_the_matrix)
{
    const Machine machine(
        node(0, root(bridge(gpu("1A:00.0") + rdma_nic("1b:00.0", "mlx5_0")))) +
        node(1, root(nic("2b:00.0", "eth0") + pci("2c:00.0", "0108 [144d:a80a]"))));
    EXPECT_EQ(R"(Machine, NUMA nodes 0-1
|- Package, NUMA node 0
|  `- Root complex 0000:00
|     `- Bridge 0000:00:01.0
|        |- GPU 0000:1a:00.0  (PCIe 16.0 GB/s)
|        `- NIC 0000:1b:00.0  ib_mlx5_0  mlx5_0  (PCIe 16.0 GB/s)
`- Package, NUMA node 1
   `- Root complex 0000:00
      `- NIC 0000:2b:00.0  eth0  (PCIe 16.0 GB/s)

Each GPU's distance from each NIC, and the NIC's place in its order of preference:
NIC                          RDMA 0000:1a:00.0
0000:1b:00.0 mlx5_0          yes    switch   1
0000:2b:00.0 eth0            no     system   2
0
)",
              info_tool("--topo"));

    std::string json = info_tool("--topo --json");
    json.erase(std::remove_if(json.begin(), json.end(), isspace), json.end());
    EXPECT_EQ(R"({"gpus":[{"bus_id":"0000:1a:00.0","nics":[)"
              R"({"bus_id":"0000:1b:00.0","name":"mlx5_0","rdma":true,"distance":"switch"},)"
              R"({"bus_id":"0000:2b:00.0","name":"eth0","rdma":false,"distance":"system"}]}]}0)",
              json);
}

TEST(topo_tool, copes_with_no_gpu_and_with_no_nic)
{
    {
        const Machine machine(node(0, root(nic("00:01.0", "a"))), 1);
        EXPECT_NE(std::string::npos, info_tool("--topo").find("There is no GPU.\n0"));
        EXPECT_EQ("{\n  \"gpus\": []\n}\n0\n", info_tool("--topo --json"));
    }
    const Machine machine(node(0, root(gpu("00:01.0"))), 1);
    EXPECT_NE(std::string::npos, info_tool("--topo").find("There is no NIC.\n0"));
    EXPECT_NE(std::string::npos, info_tool("--topo --json").find("\"nics\": []"));
}

TEST(topo_tool, reads_this_machine_but_never_in_place_of_a_bad_file)
{
    EXPECT_EQ(0U, info_tool("--topo").rfind("Machine, NUMA node", 0));

    const Machine broken("<object");
    EXPECT_NE(std::string::npos,
              info_tool("--topo").find("not XML that this hwloc understands\n1"));
    setenv("HWLOC_XMLFILE", "/no/such.xml", 1);
    EXPECT_EQ("plait_info: cannot read HWLOC_XMLFILE=/no/such.xml: No such file or directory\n1\n",
              info_tool("--topo --json"));
}

/* A real machine: how many RDMA NICs each GPU has at each distance, and how many lead a list. */
struct Sample {
    const char *file;
    size_t gpus;
    std::map<std::string, unsigned> distances; /* summed over the GPUs */
    size_t favourites;
};

void PrintTo(const Sample &sample, std::ostream *out)
{
    *out << std::string(sample.file, strcspn(sample.file, "."));
}

using real_machine = testing::TestWithParam<Sample>;

INSTANTIATE_TEST_SUITE_P(
    , real_machine,
    testing::Values(Sample{"p4d.24xl.xml", 8, {{"root", 8}, {"numa", 8}, {"system", 16}}, 4},
                    Sample{"p5.48xl.xml", 8, {{"switch", 32}, {"numa", 96}, {"system", 128}}, 8},
                    Sample{"p5en.48xl.xml", 8, {{"switch", 32}, {"numa", 32}, {"system", 64}}, 8},
                    Sample{"g5.48xl.xml", 8, {{"root", 8}}, 1},
                    Sample{"sl390s.xml", 3, {{"root", 1}, {"system", 2}}, 1}),
    testing::PrintToStringParamName());

TEST_P(real_machine, has_its_known_distances)
{
    const std::string path = std::string(SOURCE_DIR "/../shared/topologies/") + GetParam().file;
    if (access(path.c_str(), R_OK) != 0) {
        GTEST_SKIP() << path << " is not here";
    }
    setenv("HWLOC_XMLFILE", path.c_str(), 1);
    const Rankings found = rankings();
    unsetenv("HWLOC_XMLFILE");
    std::map<std::string, unsigned> distances, favourites;

    for (const auto &row : found) {
        EXPECT_TRUE(row.second[0].rdma) << row.first;
        favourites[row.second[0].name]++;
        for (const Nic &nic : row.second) {
            if (nic.rdma) {
                distances[nic.distance]++;
            }
        }
    }
    EXPECT_EQ(GetParam().gpus, found.size());
    EXPECT_EQ(GetParam().distances, distances);
    EXPECT_EQ(GetParam().favourites, favourites.size());
}

} // namespace
