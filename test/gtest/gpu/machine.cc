/* Writes made-up machines as hwloc's XML. */
#include "machine.h"
#include "common/harness.h"

#include <sys/mman.h>
#include <unistd.h>

namespace
{

std::string element(const std::string &type, const std::string &attributes,
                    const std::string &inside = "")
{
    return "<object type=\"" + type + "\" " + attributes + ">\n" + inside + "</object>\n";
}

std::string attribute(const std::string &name, const std::string &value)
{
    return name + "=\"" + value + "\" ";
}

/* Node n has core n. */
std::string place(unsigned index, unsigned mask)
{
    std::string text = attribute("os_index", std::to_string(index));
    for (const char *set : {"cpuset", "complete_cpuset", "nodeset", "complete_nodeset"}) {
        text += attribute(set, "0x" + std::to_string(mask));
    }
    return text;
}

std::string function(const std::string &id, const std::string &type, int speed)
{
    return attribute("pci_busid", id.size() > 7 ? id.substr(id.size() - 12) : "0000:" + id) +
           attribute("pci_type", type + " [0000:0000] 00") +
           attribute("pci_link_speed", std::to_string(speed));
}

} // namespace

std::string xml::pci(const std::string &id, const std::string &type, const std::string &inside,
                     int speed)
{
    return element("PCIDev", function(id, type, speed), inside);
}

std::string xml::gpu(const std::string &id)
{
    return pci(id, "0302 [10de:2330]");
}

std::string xml::netdev(const std::string &name)
{
    return element("OSDev", attribute("name", name) + attribute("osdev_type", "2"));
}

std::string xml::nic(const std::string &id, const std::string &name, int speed)
{
    return pci(id, "0200 [8086:1592]", netdev(name), speed);
}

std::string xml::rdma_nic(const std::string &id, const std::string &name, int speed)
{
    return pci(id, "0207 [15b3:101b]",
               netdev("ib_" + name) +
                   element("OSDev", attribute("name", name) + attribute("osdev_type", "3")),
               speed);
}

std::string xml::bridge(const std::string &inside, int speed)
{
    return element("Bridge",
                   attribute("bridge_type", "1-1") + attribute("bridge_pci", "0000:[01-ff]") +
                       function("00:01.0", "0604 [1000:c010]", speed),
                   inside);
}

std::string xml::root(const std::string &inside)
{
    return element("Bridge",
                   attribute("bridge_type", "0-1") + attribute("bridge_pci", "0000:[00-ff]"),
                   inside);
}

std::string xml::node(unsigned index, const std::string &inside)
{
    const std::string own = place(index, 1U << index);
    return element("Package", own, element("NUMANode", own) + element("PU", own) + inside);
}

Machine::Machine(const std::string &inside, unsigned nodes) : fd_(memfd_create("machine", 0))
{
    const std::string text = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
                             "<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n"
                             "<topology version=\"2.0\">\n" +
                             element("Machine", place(0, (1U << nodes) - 1), inside) +
                             "</topology>\n";
    if (write(fd_, text.data(), text.size()) != static_cast<ssize_t>(text.size())) {
        give_up("cannot write the machine");
    }
    setenv("HWLOC_XMLFILE", ("/proc/self/fd/" + std::to_string(fd_)).c_str(), 1);
}

Machine::~Machine()
{
    unsetenv("HWLOC_XMLFILE");
    close(fd_);
}
