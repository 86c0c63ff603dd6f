#include "service_main.h"

int main(int argc, char **argv)
{
    static const struct service_program program = {
        "lattice-agent",
        "Runs on a node of a Lattice cluster whatever the server assigns to it.",
        "/etc/lattice/agent.yaml",
        lattice_agent_new,
    };
    return service_main(&program, argc, argv);
}
