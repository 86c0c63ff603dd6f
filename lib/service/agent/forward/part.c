#include "service/agent/agent.h"

const struct lattice__agent_part lattice__forward_part = { 0 };
