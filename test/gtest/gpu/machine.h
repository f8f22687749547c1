/* Made-up machines, as hwloc's XML.
 *
 *     Machine two(node(0, root(gpu("1a:00.0") + nic("1b:00.0", "eth0"))) + node(1, "")); */
#ifndef PLAIT_TEST_GPU_MACHINE_H
#define PLAIT_TEST_GPU_MACHINE_H

#include <string>

namespace xml
{

/* `type` is the class, vendor and device: "0300 [1a03:2000]". Speeds are in GB/s. */
std::string pci(const std::string &id, const std::string &type, const std::string &inside = "",
                int speed = 16);
std::string gpu(const std::string &id);
std::string netdev(const std::string &name);
std::string nic(const std::string &id, const std::string &name, int speed = 16);
std::string rdma_nic(const std::string &id, const std::string &name, int speed = 16);
std::string bridge(const std::string &inside, int speed = 16);
std::string root(const std::string &inside);
/* A package with one NUMA node. A root complex outside any has no known node. */
std::string node(unsigned index, const std::string &inside);

} // namespace xml

/* Points HWLOC_XMLFILE at a machine with `nodes` nodes, for as long as it lives. */
class Machine
{
public:
    explicit Machine(const std::string &inside, unsigned nodes = 2);
    Machine(const Machine &) = delete;
    Machine &operator=(const Machine &) = delete;
    ~Machine();

private:
    int fd_;
};

#endif
