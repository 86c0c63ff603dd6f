#include "service/agent/agent.h"

const struct lattice__agent_part lattice__machine_part = { 0 };
